"""Downsamples translations, and compares guided upsampling with bicubic upsampling.

python benchmarks/enlarging.py RUN DATAROOT
"""

import sys

import numpy as np
import tensorflow as tf
import timing

import tfinvauto
from tfdomains.data.sources import specs
from tfdomains.domains import DIRECTIONS
from tfdomains.ops import image_ops
from tfinvauto.evaluation import scores
from tfinvauto.inference import guided_upsampling


def main() -> None:
    model = tfinvauto.load_model(sys.argv[1])
    sources = specs.open_domains(None, None, sys.argv[2], "test")
    timing.print_header(
        "Direction", "Scale factor", "Bicubic, dB", "Guided, dB", "Bicubic SSIM", "Guided SSIM"
    )
    for direction, source in zip(DIRECTIONS, sources, strict=True):
        inputs = scores.read_images(model, source, direction[0])
        expected = model.translate(inputs, direction)
        image_specs = [
            model.config.get_image_spec(domain) for domain in (direction[0], direction[-1])
        ]
        for factor in 2, 4:
            size = model.config.image_size // factor
            downsampled = [
                guided_upsampling.resize_bicubic(images, size, size)
                for images in (inputs, expected)
            ]
            upsampled = [
                guided_upsampling.apply_coefficients(
                    guided_upsampling.fit_coefficients(*downsampled, detail),
                    image_ops.to_uint8_array(inputs),
                    *image_specs,
                )
                for detail in (False, True)
            ]
            cells = [
                f"{np.mean(metric(images, image_ops.to_uint8_array(expected), 255)):.3g}"
                for metric in (tf.image.psnr, tf.image.ssim)
                for images in upsampled
            ]
            timing.print_row(direction, factor, *cells)


if __name__ == "__main__":
    main()
