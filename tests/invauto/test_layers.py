import itertools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfinvauto import layers

RANDOM_INITIALIZER = keras.initializers.RandomNormal(stddev=0.3, seed=1)
# Each layer's factory and input shape, without the batch axis.
LAYER_CASES = {
    "dense": (lambda **k: layers.TiedDense(5, 3, **k), (5,)),
    "conv": (lambda **k: layers.TiedConv2D(2, 3, strides=2, **k), (6, 4, 2)),
    "activation": (lambda **k: layers.InvertibleLeakyReLU(3.0, **k), (5,)),
    "bias": (lambda **k: layers.TiedBias(5, **k), (5,)),
    "residual": (lambda **k: layers.TiedResidualBlock(2, alpha=3.0, **k), (5, 4, 2)),
    "coupling": (lambda **k: layers.CouplingBlock(4, gain=0.5, **k), (5, 4, 4)),
    "reflection": (lambda **k: layers.ReflectionBlock(4, alpha=3.0, **k), (5, 4, 4)),
    "stack": (
        lambda **k: layers.TiedStack([layers.TiedDense(5, 3, **k), layers.TiedBias(3, **k)], **k),
        (5,),
    ),
}
parametrize_layers = pytest.mark.parametrize(
    ("make_layer", "shape"), LAYER_CASES.values(), ids=LAYER_CASES
)


def compute_matrix(function, shape):
    """Returns M such that function(x) is x @ M, on flattened inputs of that shape."""
    size = int(np.prod(shape))
    return np.reshape(function(np.eye(size, dtype="float32").reshape(size, *shape)), (size, -1))


def build_toeplitz(kernel, height, width, stride=1, padding="same"):
    """Returns a convolution's matrix, with shape [height, width, in, rows, columns, out]."""
    kernel_size = len(kernel)

    def get_output_size_and_padding(size):
        if padding == "valid":
            return (size - kernel_size) // stride + 1, 0
        count = -(-size // stride)
        return count, max((count - 1) * stride + kernel_size - size, 0) // 2

    (rows, top), (columns, left) = map(get_output_size_and_padding, (height, width))
    matrix = np.zeros((height, width, kernel.shape[2], rows, columns, kernel.shape[3]))
    for row, column, i, j in itertools.product(
        *map(range, (rows, columns, kernel_size, kernel_size))
    ):
        y, x = row * stride + i - top, column * stride + j - left
        if 0 <= y < height and 0 <= x < width:
            matrix[y, x, :, row, column] = kernel[i, j]
    return matrix


def flatten_toeplitz(matrix):
    return matrix.reshape(np.prod(matrix.shape[:3]), -1)


def randomize_weights(layer, rng):
    layer.build(None)
    layer.set_weights([rng.normal(size=weight.shape) for weight in layer.weights])
    return layer


def test_dense_is_its_kernel_and_the_transpose():
    layer = layers.TiedDense(5, 3)
    inverse = compute_matrix(lambda y: layer(y, inverse=True), (3,))

    np.testing.assert_allclose(inverse, layer.kernel.numpy().T, atol=1e-6)
    np.testing.assert_allclose(compute_matrix(layer, (5,)), layer.kernel.numpy(), atol=1e-6)


@given(
    height=st.integers(4, 9),
    width=st.integers(4, 9),
    kernel_size=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["same", "valid"]),
)
def test_convolution_is_a_toeplitz_matrix_and_its_transpose(
    height, width, kernel_size, stride, padding
):
    layer = layers.TiedConv2D(
        2, 3, kernel_size, stride, padding, kernel_initializer=RANDOM_INITIALIZER
    )
    forward = compute_matrix(layer, (height, width, 2))
    expected = build_toeplitz(layer.kernel.numpy(), height, width, stride, padding)
    inverse = compute_matrix(
        lambda y: layer(y, inverse=True, size=(height, width)), expected.shape[3:]
    )

    np.testing.assert_allclose(forward, flatten_toeplitz(expected), atol=1e-5)
    np.testing.assert_allclose(inverse, flatten_toeplitz(expected).T, atol=1e-5)


@pytest.mark.parametrize("kernel_size", [2, 3, 4])
def test_strided_convolution_needs_no_size_where_the_stride_divides_it(kernel_size):
    layer = layers.TiedConv2D(2, 3, kernel_size, strides=2, kernel_initializer=RANDOM_INITIALIZER)
    inverse = compute_matrix(lambda y: layer(y, inverse=True), (3, 2, 3))

    np.testing.assert_allclose(
        inverse, flatten_toeplitz(build_toeplitz(layer.kernel.numpy(), 6, 4, 2)).T, atol=1e-5
    )


def test_activation_has_the_slopes_of_equations_5_and_6():
    layer, x = layers.InvertibleLeakyReLU(2.0), np.array([[-3.0, 0.0, 5.0]], "float32")

    np.testing.assert_allclose(layer(x), [[-6, 0, 2.5]])
    np.testing.assert_allclose(layer(x, inverse=True), [[-1.5, 0, 10]])


def test_bias_is_added_and_subtracted():
    layer = layers.TiedBias(2)
    layer.build()
    layer.set_weights([np.array([1.0, -2.0])])

    np.testing.assert_array_equal(layer(np.ones((1, 2))), [[2, -1]])
    np.testing.assert_array_equal(layer(np.ones((1, 2)), inverse=True), [[0, 3]])


def test_residual_block_is_equation_7_and_its_transpose(rng):
    block = layers.TiedResidualBlock(2, alpha=2.0, kernel_initializer=RANDOM_INITIALIZER)
    x = rng.normal(size=(3, 5, 4, 2)).astype("float32")
    forward, inverse = block(x), block(x, inverse=True)

    first, second = (
        flatten_toeplitz(build_toeplitz(kernel, 5, 4)) for kernel in block.kernel.numpy()
    )
    matrix, rows = np.eye(40) + first @ second.T, x.reshape(3, 40)
    mixed = rows @ matrix
    expected_forward = np.where(mixed > 0, mixed / 2, mixed * 2)
    expected_inverse = np.where(rows > 0, rows * 2, rows / 2) @ matrix.T
    np.testing.assert_allclose(np.reshape(forward, (3, 40)), expected_forward, atol=1e-4)
    np.testing.assert_allclose(np.reshape(inverse, (3, 40)), expected_inverse, atol=1e-4)


@given(height=st.integers(3, 7), width=st.integers(3, 7), seed=st.integers(0, 99))
def test_reflection_block_is_orthonormal_for_any_weights(height, width, seed):
    block = randomize_weights(layers.ReflectionBlock(6, alpha=1.0), np.random.default_rng(seed))
    forward = compute_matrix(block, (height, width, 6))
    inverse = compute_matrix(lambda y: block(y, inverse=True), (height, width, 6))

    first = flatten_toeplitz(
        build_toeplitz(np.asarray(block.compute_kernels()[0]), height, width, padding="valid")
    )
    identity = np.eye(len(forward))
    np.testing.assert_allclose(forward, identity - 2 * first @ first.T, atol=1e-4)
    np.testing.assert_allclose(inverse, forward.T, atol=1e-4)
    np.testing.assert_allclose(forward @ inverse, identity, atol=1e-3)


def test_coupling_block_adds_a_tied_update_and_inverts_for_any_weights(rng):
    block = randomize_weights(layers.CouplingBlock(4), rng)
    inputs = rng.normal(size=(1, 5, 3, 4)).astype("float32")
    outputs = block(inputs)

    fixed, updated = np.split(inputs, 2, axis=-1)
    matrix = flatten_toeplitz(build_toeplitz(block.kernel.numpy(), 5, 3))
    hidden = fixed.ravel() @ matrix + np.tile(block.bias, 15)
    update = block.gain.numpy() * (matrix @ np.maximum(hidden, 0.2 * hidden)).reshape(fixed.shape)
    np.testing.assert_allclose(outputs, np.concatenate([updated + update, fixed], -1), atol=1e-4)
    np.testing.assert_allclose(block(outputs, inverse=True), inputs, atol=1e-5)


def test_stack_of_strided_layers_is_transposed_on_odd_sizes():
    stack = layers.TiedStack(
        [layers.TiedConv2D(1, 2, 3, 2), layers.TiedConv2D(2, 3, 2, 2, "valid")]
    )
    forward = compute_matrix(stack, (9, 7, 1))
    inverse = compute_matrix(lambda y: stack(y, inverse=True, size=(9, 7)), (2, 2, 3))

    np.testing.assert_allclose(inverse, forward.T, atol=1e-5)


def test_stack_of_bijections_is_invertible(rng):
    sublayers = [layers.ReflectionBlock(4), layers.TiedBias(4), layers.InvertibleLeakyReLU(0.7)]
    stack, x = randomize_weights(layers.TiedStack(sublayers), rng), rng.normal(size=(2, 5, 3, 4))

    assert np.abs(stack(x) - x).mean() > 0.5
    np.testing.assert_allclose(stack(stack(x), inverse=True), x, atol=1e-4)


@parametrize_layers
def test_layer_saves_and_loads_with_one_copy_of_its_weights(make_layer, shape, rng, tmp_path):
    layer, inputs = randomize_weights(make_layer(), rng), keras.Input(shape)
    model = keras.Model(inputs, layer(layer(inputs), inverse=True))
    model.save(tmp_path / "tied.keras")
    loaded, x = keras.saving.load_model(tmp_path / "tied.keras"), rng.normal(size=(2, *shape))

    assert loaded.count_params() == layer.count_params()
    np.testing.assert_array_equal(loaded(x), model(x))


@parametrize_layers
def test_forward_and_inverse_run_in_half_precision(make_layer, shape, rng):
    float32_layer, float16_layer = (
        randomize_weights(make_layer(), rng),
        randomize_weights(make_layer(dtype="mixed_float16"), rng),
    )
    float16_layer.set_weights(float32_layer.get_weights())
    x = rng.normal(size=(2, *shape)).astype("float32")

    for inputs, inverse in (x, False), (np.asarray(float32_layer(x)), True):
        result, expected = (
            float16_layer(inputs, inverse=inverse),
            float32_layer(inputs, inverse=inverse),
        )
        assert result.dtype == "float16"
        np.testing.assert_allclose(result, expected, atol=0.01 * np.abs(expected).max())
