"""CDAAE's serving signatures, and its classifier for other runtimes."""

import json

import numpy as np
import tensorflow as tf

from tfcdaae.adaptation.output_labels import encode_names
from tfcdaae.base_model import CDAAEBase
from tfdomains.data.image_spec import ImageSpec
from tfdomains.export import image_codec, preprocessing, signatures, value_checks
from tfdomains.export.signatures import Endpoint, ExampleInputs
from tfdomains.types import Tensor


def build_signatures(model: CDAAEBase) -> dict[str, Endpoint]:
    """Returns the signatures by name. The first classifies files of domain B."""
    endpoints = _build_classifier_signatures(model)
    endpoints["class_names"] = _build_class_names_signature(model)
    for source, target in () if model.prototypes else (("a", "b"), ("b", "a")):
        endpoints |= _build_autoencoder_signatures(model, source, target)
    return endpoints


def build_networks(model: CDAAEBase) -> dict[str, Endpoint]:
    """Returns the classifier of domain B, on floats at the training scale."""
    floats = ExampleInputs(model.config.get_image_spec("b")).floats
    classify = Endpoint(
        lambda images: {"probabilities": model.call(images)},
        {"images": floats},
        {"probabilities": model.classify(floats)},
    )
    return {"classify": classify}


def _build_classifier_signatures(model: CDAAEBase) -> dict[str, Endpoint]:
    image_spec = model.config.get_image_spec("b")

    def classify_floats(floats: Tensor) -> dict[str, Tensor]:
        prediction = model.predict_batch(floats, "b")
        label, _, novelty = model.convert_prediction(prediction)
        probabilities = model.compute_probabilities(prediction.logits)
        return {"label": label, "probabilities": probabilities, "novelty": novelty}

    def preprocess_file(data: Tensor) -> Tensor:
        values, _ = image_codec.decode_image(data, image_spec)
        return preprocessing.resize_images(values[None], image_spec)[0]

    def classify_files(image_bytes: Tensor) -> dict[str, Tensor]:
        spec = tf.TensorSpec((image_spec.size, image_spec.size, image_spec.channels))
        return classify_floats(
            tf.map_fn(preprocess_file, image_bytes, fn_output_signature=spec, parallel_iterations=2)
        )

    def classify_tensor(images: Tensor) -> dict[str, Tensor]:
        return classify_floats(_preprocess_tensor(images, image_spec))

    example = ExampleInputs(image_spec)
    floats = np.asarray(preprocessing.resize_images(example.values, image_spec))
    label, _, novelty = model.predict_labels(floats)
    expected = {
        "label": encode_names(label),
        "probabilities": model.classify(floats),
        "novelty": novelty,
    }
    if signatures.fits_png(image_spec):
        file_endpoint = Endpoint(classify_files, {"image_bytes": example.encode_files()}, expected)
    else:
        output_specs = {
            key: tf.TensorSpec(array.shape[1:], array.dtype) for key, array in expected.items()
        }
        file_endpoint = signatures.build_rejecting_endpoint("classify", output_specs)
    return {
        "classify": file_endpoint,
        "classify_tensor": Endpoint(classify_tensor, {"images": example.values}, expected),
    }


def _build_class_names_signature(model: CDAAEBase) -> Endpoint:
    """REST's row format and server-side batching need an input, and an output row for each row."""
    class_names = encode_names(model.class_names)[None]
    return Endpoint(
        lambda rows: {"class_names": tf.tile(class_names, [tf.size(rows), 1])},
        {"rows": np.zeros(1, "int32")},
        {"class_names": class_names},
        assets={"class_names.json": json.dumps(model.config.label_names, ensure_ascii=False)},
    )


def _build_autoencoder_signatures(
    model: CDAAEBase, source: str, target: str
) -> dict[str, Endpoint]:
    """Returns the encoder and the generator of domain `source`, and its translation to `target`."""
    image_specs = {domain: model.config.get_image_spec(domain) for domain in (source, target)}

    def encode_images(images: Tensor) -> dict[str, Tensor]:
        content, style = model.encode_batch(_preprocess_tensor(images, image_specs[source]), source)
        return {"content": content, "style": style}

    def generate_images(content: Tensor, style: Tensor, domain: str) -> dict[str, Tensor]:
        values = preprocessing.denormalize_values(
            model.generate_batch(content, style, domain), image_specs[domain]
        )
        return {"images": tf.cast(values, signatures.get_wire_dtype(image_specs[domain]))}

    def compute_expected(style: np.ndarray, domain: str) -> dict[str, np.ndarray]:
        floats = model.generate(codes.content, style, domain)
        return {"images": signatures.to_wire_values(floats, image_specs[domain])}

    values = ExampleInputs(image_specs[source]).values
    codes = model.encode(
        np.asarray(preprocessing.resize_images(values, image_specs[source])), source
    )
    target_style = model.sample(f"style_{target}", len(values))
    return {
        f"encode_{source}": Endpoint(encode_images, {"images": values}, codes._asdict()),
        f"generate_{source}": Endpoint(
            lambda content, style: generate_images(content, style, source),
            codes._asdict(),
            compute_expected(codes.style, source),
            image_specs[source],
        ),
        f"{source}_to_{target}": Endpoint(
            lambda images, style: generate_images(encode_images(images)["content"], style, target),
            {"images": values, "style": target_style},
            compute_expected(target_style, target),
            image_specs[target],
        ),
    }


def _preprocess_tensor(images: Tensor, image_spec: ImageSpec) -> Tensor:
    return preprocessing.resize_images(
        value_checks.check_range(images, image_spec.value_range), image_spec
    )
