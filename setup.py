"""Packaging. Version ranges are here; requirements.lock has the exact versions that we test."""

from pathlib import Path

import setuptools

MODELS = ["invauto", "cdaae"]

setuptools.setup(
    name="tfdomains",
    version="0.1.0",
    description="Unpaired image translation and domain adaptation in Keras 3.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.14",
    packages=[
        *setuptools.find_packages(include=["tfdomains*", *(f"tf{m}*" for m in MODELS)]),
        "tfdomains.flagfiles",
    ],
    package_dir={"tfdomains.flagfiles": "flagfiles"},
    package_data={"tfdomains.report": ["*.html"], "tfdomains.flagfiles": ["*/*.flags"]},
    install_requires=[
        "absl-py>=2.5",
        "filelock>=4.7",
        "h5py>=3.15",
        "huggingface_hub>=2.9",
        "imagecodecs>=2027.1.1",
        "importlib_resources>=7.1",  # TFDS needs it to prepare data, and does not declare it.
        "jinja2>=3.1",
        "keras>=3.16,<4",
        "keras-hub>=0.34.1",
        "matplotlib>=3.11",
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 does not import beside 2.6, and does not declare it.
        "onnx>=1.24",
        "onnxruntime>=1.32",
        "pillow>=13.1",
        "pillow-heif>=1.10",
        "platformdirs>=4.16",
        "pyyaml>=6.0",
        "safetensors>=0.8",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "sentencepiece>=0.2.3",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<3",
        "tensorflow-datasets>=4.9.10",
        "tensorflow-serving-api>=2.21",
        "tifffile>=2027.1.6",
        "tqdm>=4.70",
        "wrapt>=2.5",
    ],
    extras_require={
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pycocotools",
            "pypng",
            "pytest",
            "pytest-xdist",
            "ruff",
            "supervision",
        ],
        "gpu": ["tensorflow[and-cuda]"],
        "litert": ["ai-edge-litert>=2.5"],
        "onnx": ["tf2onnx>=1.18"],
        "video": ["av>=19.2", "opencv-python-headless>=5.1"],
    },
    entry_points={
        "console_scripts": [f"tf{m} = tfdomains.cli.main:run_console_script" for m in MODELS],
        "tfdomains.models": [f"{m} = tf{m}.cli" for m in MODELS],
    },
)
