"""The demo's digits: labeled ones rendered from fonts, and scikit-learn's handwritten ones.

The handwritten digits are E. Alpaydin and C. Kaynak's (UCI optdigits, CC BY 4.0), at 8x8 pixels.
"""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn import datasets, model_selection

from tfdomains import outputs

IMAGE_SIZE = 16
_RENDER_SIZE = 64
_FONT_PATTERNS = (
    "DejaVuSans",
    "DejaVuSans-*",
    "DejaVuSansMono*",
    "DejaVuSerif",
    "DejaVuSerif-*",
    "STIXGeneral*",
    "cmr10",
    "cmss10",
    "cmtt10",
)


def write_demo_data(directory: Path) -> tuple[Path, Path]:
    """Returns fonts.npz, and handwritten.npz, whose training split has no labels."""
    fonts, handwritten = directory / "fonts.npz", directory / "handwritten.npz"
    builders = {fonts: _build_font_arrays, handwritten: _build_handwritten_arrays}
    output_set = outputs.OutputSet(dict.fromkeys(builders, "cdaae demo"), outputs.hash_settings())
    for path, build_arrays in builders.items():
        if not output_set.is_current(path):
            with output_set.write_file(path) as temporary_path:
                np.savez(temporary_path, **build_arrays())
    return fonts, handwritten


def _build_font_arrays() -> dict[str, Any]:
    examples = [
        (_render_digit(font, digit, stroke_width), digit)
        for font in _load_fonts()
        for digit in range(10)
        for stroke_width in (0, 1, 2)
    ]
    return {"x_train": [x for x, _ in examples], "y_train": [y for _, y in examples]}


def _build_handwritten_arrays() -> dict[str, Any]:
    digits = datasets.load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    x_train, x_test, _, y_test = model_selection.train_test_split(
        images, digits.target, test_size=1 / 3, random_state=0, stratify=digits.target
    )
    return {"x_train": x_train, "x_test": x_test, "y_test": y_test}


def _load_fonts() -> list[ImageFont.FreeTypeFont]:
    """Returns the fonts that ship with Matplotlib and have ordinary digits."""
    directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    paths = sorted(path for pattern in _FONT_PATTERNS for path in directory.glob(f"{pattern}.ttf"))
    return [ImageFont.truetype(path, _RENDER_SIZE * 3 // 4) for path in paths]


def _render_digit(font: ImageFont.FreeTypeFont, digit: int, stroke_width: int) -> np.ndarray:
    image = Image.new("L", (_RENDER_SIZE, _RENDER_SIZE))
    center = _RENDER_SIZE / 2, _RENDER_SIZE / 2
    ImageDraw.Draw(image).text(
        center, str(digit), 255, font, anchor="mm", stroke_width=stroke_width
    )
    return np.asarray(ImageOps.pad(image.crop(image.getbbox()), (IMAGE_SIZE, IMAGE_SIZE)))
