"""Times each fast convolution against the reference, around the shape thresholds that select it.

python benchmarks/routes.py
"""

import timeit
from collections.abc import Callable
from unittest import mock

import tensorflow as tf
import timing

from tfdomains.ops import cpu_kernels, nn, same_conv

# Batch size, image size, kernel size, input channels, output channels, stride.
SHAPES = [
    *[(1, size, 3, 256, 256, 1) for size in (8, 16, 24, 25, 32, 128)],
    *[
        (1, 32, 3, in_channels, out_channels, 1)
        for in_channels, out_channels in ((128, 64), (128, 128), (200, 200))
    ],
    *[
        (batch_size, size, 3, 128, 128, 1)
        for batch_size, size in ((1, 16), (1, 24), (16, 5), (4, 13), (8, 64))
    ],
    *[(1, size, 4, 256, 512, 1) for size in (16, 24, 32)],
    *[(1, size, 7, channels, 3, 1) for size, channels in ((32, 8), (64, 8), (128, 64))],
    *[(1, size, 7, 3, channels, 1) for size, channels in ((32, 8), (64, 8), (128, 64))],
    *[
        (batch_size, size, 3, 64, 128, 2)
        for batch_size, size in ((1, 32), (1, 64), (1, 256), (8, 64))
    ],
    (4, 64, 3, 128, 256, 2),
    *[(batch_size, 8, 3, 128, 256, 2) for batch_size in (4, 16, 100)],
    *[(64, size, 3, channels, 64, 1) for size, channels in ((4, 64), (8, 64), (16, 16))],
    (1, 16, 4, 512, 1, 1),
]
LAYER_COUNT = 4  # Amortizes the overhead of a call.


def build_functions(
    batch_size: int, size: int, kernel_size: int, in_channels: int, out_channels: int, stride: int
) -> list:
    """Returns an inference and a training callable. Both include the kernel transforms."""
    feature_maps = tf.random.normal((batch_size, size, size, in_channels))
    kernels = [
        tf.random.normal((kernel_size, kernel_size, in_channels, out_channels))
        for _ in range(LAYER_COUNT)
    ]

    def run_forward(feature_maps: tf.Tensor, kernels: list) -> list:
        if stride == 2:
            return [nn.strided_conv(feature_maps, kernel) for kernel in kernels]
        return [nn.conv(feature_maps, kernel, "same") for kernel in kernels]

    def compute_gradients(feature_maps: tf.Tensor, kernels: list) -> list:
        with tf.GradientTape() as tape:
            tape.watch([feature_maps, kernels])
            results = run_forward(feature_maps, kernels)
        return tape.gradient(results, [feature_maps, kernels], results)

    traced = [
        tf.function(function, autograph=False).get_concrete_function(feature_maps, kernels)
        for function in (run_forward, compute_gradients)
    ]
    return [lambda graph=graph: graph(feature_maps, kernels) for graph in traced]


def measure_speedup(reference: Callable, fast: Callable) -> str:
    rounds = [[timeit.timeit(call, number=1) for call in (reference, fast)] for _ in range(8)]
    reference_seconds, fast_seconds = map(min, zip(*rounds, strict=True))
    return f"{reference_seconds / fast_seconds:.2f}"


def main() -> None:
    timing.print_header("Batch, size, kernel, in, out, stride", "Selected", "Inference", "Training")
    for shape in SHAPES:
        batch_size, size, kernel_size, in_channels, out_channels, stride = shape
        feature_maps = tf.TensorSpec((batch_size, size, size, in_channels))
        weights = tf.TensorSpec((kernel_size, kernel_size, in_channels, out_channels))
        uses_fast_conv = same_conv.should_use(feature_maps, weights, stride, False) or (
            stride == 1 and cpu_kernels.should_use_fast_conv(feature_maps, weights, False)
        )
        has_special_kernel = kernel_size == 7 or (size >= 8 and min(shape[3:5]) >= 128)
        with mock.patch.object(cpu_kernels, "is_cpu_without_xla", lambda: False):
            reference = build_functions(*shape)
        with (
            mock.patch.object(cpu_kernels, "should_use_fast_conv", return_value=has_special_kernel),
            mock.patch.object(same_conv, "should_use", return_value=True),
        ):
            fast = build_functions(*shape)
        timing.print_row(
            shape,
            "fast" if uses_fast_conv else "reference",
            *map(measure_speedup, reference, fast, strict=True),
        )


if __name__ == "__main__":
    main()
