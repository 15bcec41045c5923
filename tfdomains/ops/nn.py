"""Convolution, normalization and activation: Keras's operations, or `cpu_kernels` if faster."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tfdomains.ops import cpu_kernels, same_conv
from tfdomains.ops.winograd import WinogradKernel
from tfdomains.types import Tensor

_TARGETS_CPU: contextvars.ContextVar[bool | None] = contextvars.ContextVar("cpu", default=None)


def prepare_kernels(kernels: Any) -> Any:
    """Returns nested kernels, with the Winograd transforms that all of their uses can share."""
    return keras.tree.map_structure(
        lambda kernel: cpu_kernels.prepare_kernel(kernel) if _is_cpu_float32(kernel) else kernel,
        kernels,
    )


def conv(
    inputs: Tensor, kernel: Tensor | WinogradKernel, padding: str, transpose: bool = False
) -> Tensor:
    """Returns `ops.conv`, or `ops.conv_transpose`, with stride 1 and a square kernel."""
    is_prepared = isinstance(kernel, WinogradKernel)
    weights = kernel.weights if is_prepared else kernel
    if _is_cpu_float32(inputs) and cpu_kernels.should_use_fast_conv(inputs, weights, is_prepared):
        is_exported = _TARGETS_CPU.get() is not None
        return cpu_kernels.conv(inputs, kernel, padding, transpose, allows_xla=not is_exported)
    if padding == "same":
        return strided_conv(inputs, weights, transpose, stride=1)
    return (ops.conv_transpose if transpose else ops.conv)(inputs, weights, 1, padding)


def strided_conv(
    inputs: Tensor, kernel: Tensor, transpose: bool = False, stride: int = 2
) -> Tensor:
    """Returns `ops.conv`, or `ops.conv_transpose`, with a square kernel and "same" padding."""
    if _is_cpu_float32(inputs) and same_conv.should_use(inputs, kernel, stride, transpose):
        return same_conv.convolve(inputs, kernel, stride, transpose)
    return (ops.conv_transpose if transpose else ops.conv)(inputs, kernel, stride, "same")


def instance_norm(inputs: Tensor, epsilon: float) -> Tensor:
    """Normalizes each channel of each image to mean 0 and variance 1."""
    if _is_cpu_float32(inputs):
        return cpu_kernels.instance_norm(inputs, epsilon)
    floats = ops.cast(inputs, "float32")
    mean, variance = ops.moments(floats, axes=(1, 2), keepdims=True)
    return ops.cast((floats - mean) * ops.rsqrt(variance + epsilon), inputs.dtype)


def leaky_relu(inputs: Tensor, slope: float) -> Tensor:
    """Returns `ops.leaky_relu` for `slope` > 0. Its CPU implementation supports every dtype."""
    return (cpu_kernels if is_tensorflow_cpu() else ops).leaky_relu(inputs, slope)


@contextlib.contextmanager
def target_device(cpu: bool) -> Iterator[None]:
    """Selects the implementations for a graph that will run on another machine."""
    token = _TARGETS_CPU.set(cpu)
    try:
        yield
    finally:
        _TARGETS_CPU.reset(token)


def is_tensorflow_cpu() -> bool:
    if (targets_cpu := _TARGETS_CPU.get()) is not None:
        return targets_cpu
    return keras.backend.backend() == "tensorflow" and cpu_kernels.is_cpu_without_xla()


def _is_cpu_float32(tensor: Tensor) -> bool:
    return keras.backend.standardize_dtype(tensor.dtype) == "float32" and is_tensorflow_cpu()
