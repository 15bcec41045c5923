"""Writes a synthetic proxy for CASIA NIR-VIS from the ORL faces (AT&T Laboratories Cambridge).

    python benchmarks/faces_stand_in.py orl_faces.npz DIR

The second domain is not near infrared: it is the first with Gaussian blur, a gamma of 0.5 and
vignetting. The output is DIR/{train,test}_{real,derived}/PERSON/N.png.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage


def derive_image(face: np.ndarray) -> np.ndarray:
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in face.shape), indexing="ij")
    vignette = np.exp(-0.9 * (x**2 + y**2))
    return (255 * vignette * np.sqrt(ndimage.gaussian_filter(face / 255, 1.2))).astype(np.uint8)


def main(archive: str, directory: str) -> None:
    arrays = np.load(archive)
    for split in "train", "test":
        labels = arrays[f"y_{split}"]
        for index, face in enumerate(arrays[f"x_{split}"]):
            for domain, image in ("real", face), ("derived", derive_image(face)):
                path = Path(directory, f"{split}_{domain}", str(labels[index]), f"{index}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
