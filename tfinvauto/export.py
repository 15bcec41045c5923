"""InvAuto's serving signatures, and its networks for other runtimes."""

import numpy as np
import tensorflow as tf

from tfdomains import domains
from tfdomains.export import assertions, image_codec, preprocessing, signatures, value_checks
from tfdomains.export.signatures import Endpoint, ExampleInputs
from tfdomains.types import Tensor
from tfinvauto.base_model import InvAutoBase
from tfinvauto.inference.full_resolution import Controls, FullResolutionTranslator, freeze_kernels


def build_signatures(model: InvAutoBase) -> dict[str, Endpoint]:
    """Returns a file signature and a tensor signature for each direction, and any for styles."""
    kernels, endpoints_by_name = freeze_kernels(model), {}
    for direction in domains.DIRECTIONS:
        translator = FullResolutionTranslator(model, direction, kernels)
        pair = _build_signatures(model, translator)
        endpoints_by_name[direction], endpoints_by_name[f"{direction}_tensor"] = pair
        if model.conditioning.has_styles:
            endpoints_by_name |= _build_style_signatures(model, translator)
    return endpoints_by_name


def build_networks(model: InvAutoBase) -> dict[str, Endpoint]:
    """Returns the network of each direction, on floats at the training scale."""
    kernels = freeze_kernels(model)
    return {
        d: _build_network(model, FullResolutionTranslator(model, d, kernels))
        for d in domains.DIRECTIONS
    }


def _build_signatures(
    model: InvAutoBase, translator: FullResolutionTranslator
) -> tuple[Endpoint, Endpoint]:
    source_spec, target_spec = translator.source_spec, translator.target_spec

    def translate_file(data: Tensor) -> Tensor:
        values, alpha = image_codec.decode_image(data, source_spec)
        return image_codec.encode_png(translator.translate(values[None])[0], alpha)

    def translate_files(image_bytes: Tensor) -> dict[str, Tensor]:
        return {"image_bytes": tf.map_fn(translate_file, image_bytes, parallel_iterations=1)}

    def translate_tensor(images: Tensor) -> dict[str, Tensor]:
        return _translate_tensor(translator, images)

    example = ExampleInputs(source_spec)
    outputs = model.translate(example.floats, translator.direction)
    expected = signatures.to_wire_values(outputs, target_spec)
    if signatures.fits_png(source_spec) and signatures.fits_png(target_spec):
        files = {"image_bytes": example.encode_files()}
        file_endpoint = Endpoint(translate_files, files, {"image_bytes": expected}, target_spec)
    else:
        output_specs = {"image_bytes": tf.TensorSpec((), tf.string)}
        file_endpoint = signatures.build_rejecting_endpoint(translator.direction, output_specs)
    return file_endpoint, Endpoint(
        translate_tensor, {"images": example.values}, {"images": expected}, target_spec
    )


def _build_style_signatures(
    model: InvAutoBase, translator: FullResolutionTranslator
) -> dict[str, Endpoint]:
    """Returns the translation with controls, and the two sources of its style codes."""
    direction, target_spec = translator.direction, translator.target_spec
    _, target = domains.parse_direction(direction)

    def translate_styled(images: Tensor, style: Tensor, strength: Tensor) -> dict[str, Tensor]:
        is_valid = tf.reduce_all((strength >= 0) & (strength <= 1))
        strength = assertions.require_condition(strength, is_valid, "strength must be in [0, 1].")
        row_counts = tf.stack([tf.shape(style)[0], tf.size(strength)])
        style = assertions.require_condition(
            style,
            tf.reduce_all(row_counts == tf.shape(images)[0])
            & tf.reduce_all(tf.math.is_finite(style)),
            "style and strength must have one finite row for each image.",
        )
        return _translate_tensor(translator, images, Controls(style, strength))

    def sample_style(seed: Tensor) -> dict[str, Tensor]:
        def sample_row(row: Tensor) -> Tensor:
            return model.conditioning.sample_styles(target, 1, row)[0]

        return {"style": tf.map_fn(sample_row, seed, fn_output_signature=tf.float32)}

    def encode_style(images: Tensor) -> dict[str, Tensor]:
        images = value_checks.check_range(images, target_spec.value_range)
        floats = preprocessing.resize_images(images, target_spec)
        return {"style": model.encode_style_batch(floats, target)}

    example, style_example = ExampleInputs(translator.source_spec), ExampleInputs(target_spec)
    codes = np.tile(model.conditioning.sample_styles(target, 1, seed=1), (2, 1))
    outputs = model.translate(example.floats, direction, seed=1, strength=0.5)
    return {
        f"{direction}_styled": Endpoint(
            translate_styled,
            {"images": example.values, "style": codes, "strength": np.full(2, 0.5, "float32")},
            {"images": signatures.to_wire_values(outputs, target_spec)},
            target_spec,
        ),
        f"sample_style_{target}": Endpoint(
            sample_style, {"seed": np.ones(2, "int32")}, {"style": codes}
        ),
        f"encode_style_{target}": Endpoint(
            encode_style,
            {"images": style_example.values},
            {"style": model.encode_styles(style_example.floats, target)},
        ),
    }


def _translate_tensor(
    translator: FullResolutionTranslator, images: Tensor, controls: Controls | None = None
) -> dict[str, Tensor]:
    value_range = translator.source_spec.value_range
    values = tf.saturate_cast(value_checks.check_range(images, value_range), value_range.dtype)
    outputs = translator.translate(values, controls)
    return {"images": tf.cast(outputs, signatures.get_wire_dtype(translator.target_spec))}


def _build_network(model: InvAutoBase, translator: FullResolutionTranslator) -> Endpoint:
    floats = ExampleInputs(translator.source_spec).floats
    expected = {"images": model.translate(floats, translator.direction)}
    return Endpoint(lambda x: {"images": translator.run_network(x)}, {"images": floats}, expected)
