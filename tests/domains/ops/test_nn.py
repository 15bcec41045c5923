"""Compares each fast CPU implementation with Keras's reference: outputs and gradients."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from tfdomains import onednn
from tfdomains.ops import image_ops, nn

WINOGRAD_CHANNELS = st.sampled_from([128, 131, 192])
# (minimum image size of the fast implementation, kernel size, input channels, output channels).
KERNELS = st.one_of(
    st.tuples(st.just(24), st.sampled_from([3, 4]), WINOGRAD_CHANNELS, WINOGRAD_CHANNELS),
    st.tuples(st.just(64), st.just(7), st.integers(1, 4), st.integers(1, 9)),
    st.tuples(st.just(64), st.just(7), st.integers(5, 9), st.integers(1, 4)),
)


def sample_normal(*shape):
    return tf.random.stateless_normal(shape, (1, sum(shape)))


def run_with_gradients(function, inputs, is_static_size=True):
    """Returns the output and a gradient for each input, and the types of the graph's operations."""

    def compute_gradients(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        upstream = tf.random.stateless_normal(tf.shape(output), (2, 3), dtype=output.dtype)
        return output, *tape.gradient(output, inputs, upstream)

    specs = list(map(tf.TensorSpec.from_tensor, inputs))
    if not is_static_size:
        specs[0] = tf.TensorSpec([None, None, None, inputs[0].shape[-1]])
    graph = tf.function(compute_gradients, autograph=False).get_concrete_function(*specs)
    return graph(*inputs), {operation.type for operation in graph.graph.get_operations()}


def assert_matches_reference(fast, reference, inputs, is_static_size, marker="IdentityN"):
    """`marker` is an operation that only `fast` has, by default a custom gradient's."""
    (actual, operation_types), (expected, _) = (
        run_with_gradients(fast, inputs, is_static_size),
        run_with_gradients(reference, inputs),
    )
    assert marker in operation_types
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert actual_tensor.shape == expected_tensor.shape
        assert np.abs(actual_tensor - expected_tensor).max() <= 1e-4 * np.abs(expected_tensor).max()


@pytest.mark.parametrize("transpose", [False, True])
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(0, 7), st.integers(0, 7)),
    kernel=KERNELS,
    padding=st.sampled_from(["same", "valid"]),
    prepare=st.sampled_from([nn.prepare_kernels, lambda weights: weights]),
    is_static_size=st.booleans(),
)
def test_convolution_matches_the_reference(
    transpose, shape, kernel, padding, prepare, is_static_size
):
    size, kernel_size, input_channels, output_channels = kernel
    shape = shape[0], size + shape[1], size + shape[2]
    assert_matches_reference(
        lambda x, weights: nn.conv(x, prepare(weights), padding, transpose),
        lambda x, weights: (ops.conv_transpose if transpose else ops.conv)(x, weights, 1, padding),
        (
            sample_normal(*shape, output_channels if transpose else input_channels),
            sample_normal(kernel_size, kernel_size, input_channels, output_channels),
        ),
        is_static_size,
    )


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(64, 67), st.integers(64, 67)),
    channels=st.tuples(st.integers(64, 66), st.integers(1, 5)),
    transpose=st.booleans(),
    is_static_size=st.booleans(),
)
def test_strided_convolution_matches_the_reference(shape, channels, transpose, is_static_size):
    assert_matches_reference(
        lambda x, weights: nn.strided_conv(x, weights, transpose),
        lambda x, weights: (ops.conv_transpose if transpose else ops.conv)(x, weights, 2, "same"),
        (sample_normal(*shape, channels[transpose]), sample_normal(3, 3, *channels)),
        is_static_size,
    )


@pytest.mark.parametrize("transpose", [False, True])
@given(
    size=st.tuples(st.integers(1, 10), st.integers(1, 10)),
    channels=st.tuples(st.sampled_from([16, 64]), st.integers(1, 5)),
    kernel_size=st.integers(2, 5),
    stride=st.integers(1, 2),
)
def test_batched_convolution_matches_the_reference(transpose, size, channels, kernel_size, stride):
    with mock.patch.object(onednn, "is_enabled", return_value=False):
        assert_matches_reference(
            lambda x, weights: nn.strided_conv(x, weights, transpose, stride),
            lambda x, w: (ops.conv_transpose if transpose else ops.conv)(x, w, stride, "same"),
            (
                sample_normal(16, *size, channels[transpose]),
                sample_normal(kernel_size, kernel_size, *channels),
            ),
            is_static_size=True,
        )


@pytest.mark.parametrize("uses_onednn", [False, True])
def test_winograd_matches_the_reference_in_the_layout_of_each_kind_of_cpu(uses_onednn):
    """The size is not one of the other tests', whose graphs are cached."""
    inputs = sample_normal(1, 33 + uses_onednn, 24, 128), sample_normal(3, 3, 128, 192)
    with mock.patch.object(onednn, "is_enabled", return_value=uses_onednn):
        assert_matches_reference(
            lambda x, weights: nn.conv(x, weights, "same"),
            lambda x, weights: ops.conv(x, weights, 1, "same"),
            inputs,
            is_static_size=True,
        )


@given(
    shape=st.tuples(*[st.integers(1, 6)] * 4), size=st.integers(1, 9), is_static_size=st.booleans()
)
def test_box_filter_is_average_pooling(shape, size, is_static_size):
    assert_matches_reference(
        lambda x: image_ops.box_filter(x, size),
        lambda x: tf.nn.avg_pool2d(x, size, 1, "SAME"),
        (3 + sample_normal(*shape),),
        is_static_size,
        "Transpose",
    )


@given(
    shape=st.tuples(*[st.integers(1, 3)] + [st.integers(2, 7)] * 3), is_static_size=st.booleans()
)
def test_instance_norm_standardizes_each_channel_of_each_image(shape, is_static_size):
    def reference(inputs):
        mean, variance = tf.nn.moments(inputs, (1, 2), keepdims=True)
        return (inputs - mean) / tf.sqrt(variance + 1e-3)

    def fast(inputs):
        return nn.instance_norm(inputs, 1e-3)

    assert_matches_reference(
        fast, reference, (3 + sample_normal(*shape),), is_static_size, "FusedBatchNormV3"
    )


def test_leaky_relu_matches_the_reference():
    def fast(inputs):
        return nn.leaky_relu(inputs, 0.2)

    assert_matches_reference(
        fast, lambda x: tf.maximum(x, 0.2 * x), (sample_normal(2, 3, 4, 5),), True, "IdentityN"
    )


@pytest.mark.parametrize(
    ("size", "channels", "dtype"), [(24, 32, "float32"), (5, 128, "float32"), (24, 128, "bfloat16")]
)
def test_narrow_small_and_half_precision_inputs_use_the_reference(size, channels, dtype):
    shapes = (1, size, size, channels), (3, 3, channels, channels)
    inputs = tuple(tf.cast(sample_normal(*shape), dtype) for shape in shapes)

    assert (
        "IdentityN"
        not in run_with_gradients(lambda x, weights: nn.conv(x, weights, "same"), inputs)[1]
    )


def test_xla_uses_the_reference_convolution():
    convolve = tf.function(nn.conv, jit_compile=True)
    graph = convolve.get_concrete_function(
        sample_normal(1, 24, 24, 128), sample_normal(3, 3, 128, 128), "same"
    )

    assert "Conv2D" in {operation.type for operation in graph.graph.get_operations()}
