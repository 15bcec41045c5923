"""The functions that a model package exports, with example inputs for the self-check."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdomains.data.image_spec import ImageSpec
from tfdomains.export import assertions
from tfdomains.types import Tensor

_FLOAT_TOLERANCE = 2e-3  # For probabilities, codes and images in [-1, 1].


class Endpoint(NamedTuple):
    """A graph function, with example inputs and the Keras model's outputs for them.

    Attributes:
        function: Takes the inputs in the order of `example_inputs`.
        example_inputs: Batches, which also define the input signature.
        expected_outputs: Holds pixels where `function` returns encoded images. It is empty if
            `function` rejects every request.
        output_spec: The domain of the outputs, if they are images in stored values.
        assets: The contents of files for the SavedModel's `assets` directory, by file name.
    """

    function: Callable[..., Mapping[str, Tensor]]
    example_inputs: Mapping[str, np.ndarray]
    expected_outputs: Mapping[str, np.ndarray]
    output_spec: ImageSpec | None = None
    assets: Mapping[str, str] = {}

    def get_input_signature(self, dynamic_size: bool) -> list[tf.TensorSpec]:
        """Returns specs with any batch size and, if `dynamic_size`, any height and width."""
        specs = []
        for name, array in self.example_inputs.items():
            shape = [None, *array.shape[1:]]
            if array.ndim == 4 and dynamic_size:
                shape[1:3] = None, None
            specs.append(tf.TensorSpec(shape, tf.as_dtype(array.dtype), name))
        return specs

    def check_outputs(self, name: str, outputs: Mapping[str, Any]) -> None:
        """Raises RuntimeError unless `outputs` match `expected_outputs`."""
        for key, expected in self.expected_outputs.items():
            actual = outputs[key]
            message = f"Output {key!r} of signature {name!r} differs from the Keras model"
            if expected.dtype.kind == "O":
                if not np.array_equal(actual, expected):
                    raise RuntimeError(f"{message}: expected {expected}, got {actual}.")
                continue
            tolerance: Any = _FLOAT_TOLERANCE * (1 + np.abs(expected) / 2)
            if self.output_spec:
                value_range = self.output_spec.value_range
                tolerance = _FLOAT_TOLERANCE * (value_range.high - value_range.low) / 2
                tolerance = max(tolerance, 0 if value_range.is_float else 1)
                if key.endswith("_bytes"):
                    actual = [tf.io.decode_png(png, dtype=value_range.dtype) for png in actual]
            error = np.abs(np.asarray(actual, "float64") - expected)
            if not np.all(error <= tolerance):
                raise RuntimeError(
                    f"{message}: maximum absolute error {error.max():g}, "
                    f"tolerance {np.min(tolerance):g}."
                )


class ExampleInputs:
    """Two noise images of a domain, in each representation that a signature takes."""

    def __init__(self, image_spec: ImageSpec) -> None:
        noise = np.random.default_rng(0).uniform(
            -1, 1, (2, image_spec.size, image_spec.size, image_spec.channels)
        )
        self._dtype = image_spec.value_range.dtype
        self.values = to_wire_values(noise, image_spec)
        self.floats = image_spec.value_range.normalize(self.values.astype("float32"))

    def encode_files(self) -> np.ndarray:
        files = (tf.io.encode_png(image.astype(self._dtype)) for image in self.values)
        return np.array([file.numpy() for file in files], object)


def to_wire_values(floats: np.ndarray, image_spec: ImageSpec) -> np.ndarray:
    """Maps floats in [-1, 1] to the stored values that a tensor signature exchanges."""
    return image_spec.value_range.quantize(floats).astype(get_wire_dtype(image_spec))


def get_wire_dtype(image_spec: ImageSpec) -> str:
    """Returns the dtype of a domain's `images`. TF Serving's JSON has no uint16."""
    return "int32" if image_spec.value_range.dtype == "uint16" else image_spec.value_range.dtype


def fits_png(image_spec: ImageSpec) -> bool:
    """Returns whether a PNG file can hold an image of the domain `image_spec`."""
    return not image_spec.value_range.is_float and image_spec.channels in (1, 3)


def build_rejecting_endpoint(name: str, output_specs: Mapping[str, tf.TensorSpec]) -> Endpoint:
    """Returns the file signature `name` for a domain that fails `fits_png`."""
    message = (
        "JPEG and PNG files hold 1 or 3 channels of unsigned integers, and a domain of this model "
        f"does not: use the signature {name}_tensor."
    )

    def reject_request(image_bytes: Tensor) -> dict[str, Tensor]:
        count = tf.size(image_bytes)
        count = assertions.require_condition(count, count == 0, message)
        return {
            key: tf.zeros([count, *spec.shape], spec.dtype) for key, spec in output_specs.items()
        }

    return Endpoint(reject_request, {"image_bytes": np.array([b""], object)}, {})
