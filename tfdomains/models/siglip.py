"""Loads Google's SigLIP weights (Zhai et al., 2023) into KerasHub's classes."""

import importlib
import json
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import safetensors
import sentencepiece

from tfdomains.models import hub_files

# A Transformers config omits the values that equal those of the base model.
_TOWER_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "patch_size": 16,
    "image_size": 224,
    "vocab_size": 32000,
    "max_position_embeddings": 64,
}
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)

# A variable, and its value in PyTorch's layout with the axes in Keras's order.
type _Assignments = Iterator[tuple[keras.Variable, np.ndarray]]


def is_siglip(preset: str) -> bool:
    """Returns whether `preset` is a SigLIP model in the format of Transformers."""
    path = hub_files.find_file(preset, "config.json")
    return path is not None and json.loads(path.read_bytes()).get("model_type") == "siglip"


def is_image_encoder(network: keras.Model | None) -> bool:
    """Returns whether `load_image_encoder` made `network`, whose preset has a text encoder."""
    return type(network).__name__ == "SigLIPVisionEncoder"


def load_image_encoder(preset: str) -> keras.Model:
    """Returns the network that maps floats in [-1, 1] of its fixed size to embeddings."""
    config = _read_tower_config(preset, "vision_config")
    encoder = _import_hub().models.SigLIPVisionEncoder(
        patch_size=config["patch_size"],
        image_shape=(config["image_size"], config["image_size"], 3),
        name="siglip",
        **_get_encoder_arguments(config),
    )
    _assign_weights(_map_image_weights(encoder, _read_arrays(preset, "vision_model.")))
    return encoder


def load_text_encoder(preset: str) -> keras.Model:
    """Returns the network that maps the result of `tokenize_texts` to embeddings."""
    config = _read_tower_config(preset, "text_config")
    encoder = _import_hub().models.SigLIPTextEncoder(
        vocabulary_size=config["vocab_size"],
        embedding_dim=config["hidden_size"],
        max_sequence_length=config["max_position_embeddings"],
        **_get_encoder_arguments(config),
    )
    _assign_weights(_map_text_weights(encoder, _read_arrays(preset, "text_model.")))
    return encoder


def tokenize_texts(preset: str, texts: Sequence[str]) -> np.ndarray:
    """Returns ids as in training: lower case, no punctuation, and padded with the end token."""
    length = _read_tower_config(preset, "text_config")["max_position_embeddings"]
    tokenizer = sentencepiece.SentencePieceProcessor(
        model_proto=hub_files.get_file(preset, "spiece.model").read_bytes()
    )
    token_ids = np.full((len(texts), length), tokenizer.eos_id(), "int32")
    for row, text in zip(token_ids, texts, strict=True):
        words = text.lower().translate(_WITHOUT_PUNCTUATION).split()
        ids = tokenizer.encode(" ".join(words).encode(errors="ignore"))[: length - 1]
        row[: len(ids)] = ids
    return token_ids


def read_logit_scale(preset: str) -> float:
    """Returns the factor from the cosine of an image and a text to their logit."""
    return float(np.exp(_read_arrays(preset, "logit_")["scale"].item()))


def _import_hub() -> Any:
    return importlib.import_module("keras_hub")  # Slow to import.


def _read_tower_config(preset: str, key: str) -> dict[str, Any]:
    config = json.loads(hub_files.get_file(preset, "config.json").read_bytes())
    return _TOWER_DEFAULTS | dict(config[key])


def _get_encoder_arguments(config: Mapping[str, Any]) -> dict[str, int]:
    return {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "intermediate_dim": config["intermediate_size"],
    }


def _read_arrays(preset: str, prefix: str) -> dict[str, np.ndarray]:
    """Returns one tower's arrays, without `prefix` in their names."""
    with safetensors.safe_open(hub_files.get_file(preset, hub_files.WEIGHTS), "numpy") as file:
        names = [name for name in list(file.keys()) if name.startswith(prefix)]
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def _assign_weights(assignments: _Assignments) -> None:
    for variable, array in assignments:
        variable.assign(array.reshape(variable.shape))  # Attention has an axis for the heads.


def _map_image_weights(encoder: keras.Model, arrays: dict[str, np.ndarray]) -> _Assignments:
    patches, head = encoder.embedding.patch_embedding, encoder.head
    yield patches.kernel, arrays["embeddings.patch_embedding.weight"].transpose(2, 3, 1, 0)
    yield patches.bias, arrays["embeddings.patch_embedding.bias"]
    yield from _map_blocks(encoder, arrays)
    yield from _map_layer(encoder.post_layer_norm, arrays, "post_layernorm")
    yield head.probe, arrays["head.probe"]
    for kind in "weight", "bias":
        parts = np.split(arrays[f"head.attention.in_proj_{kind}"], 3)
        arrays |= {f"head.attention.{n}_proj.{kind}": a for n, a in zip("qkv", parts, strict=True)}
    yield from _map_attention(head.attention, arrays, "head.attention")
    yield from _map_layer(head.layer_norm, arrays, "head.layernorm")
    yield from _map_mlp(head.mlp, arrays, "head.mlp")


def _map_text_weights(encoder: keras.Model, arrays: Mapping[str, np.ndarray]) -> _Assignments:
    yield encoder.embedding.token_embedding.embeddings, arrays["embeddings.token_embedding.weight"]
    yield from _map_blocks(encoder, arrays)
    yield from _map_layer(encoder.post_layer_norm, arrays, "final_layer_norm")
    yield from _map_layer(encoder.head, arrays, "head")


def _map_blocks(encoder: keras.Model, arrays: Mapping[str, np.ndarray]) -> _Assignments:
    positions = encoder.embedding.position_embedding.embeddings
    yield positions, arrays["embeddings.position_embedding.weight"]
    for index, block in enumerate(encoder.encoder_layers):
        name = f"encoder.layers.{index}"
        yield from _map_layer(block.layer_norm1, arrays, f"{name}.layer_norm1")
        yield from _map_attention(block.self_attn, arrays, f"{name}.self_attn")
        yield from _map_layer(block.layer_norm2, arrays, f"{name}.layer_norm2")
        yield from _map_mlp(block.mlp, arrays, f"{name}.mlp")


def _map_attention(layer: keras.Layer, arrays: Mapping[str, np.ndarray], name: str) -> _Assignments:
    projections = layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense
    for projection, key in zip(projections, ("q", "k", "v", "out"), strict=True):
        yield from _map_layer(projection, arrays, f"{name}.{key}_proj")


def _map_mlp(layer: keras.Layer, arrays: Mapping[str, np.ndarray], name: str) -> _Assignments:
    yield from _map_layer(layer.fc1, arrays, f"{name}.fc1")
    yield from _map_layer(layer.fc2, arrays, f"{name}.fc2")


def _map_layer(layer: keras.Layer, arrays: Mapping[str, np.ndarray], name: str) -> _Assignments:
    """Maps a dense layer or a layer normalization."""
    weight, bias = layer.weights
    yield weight, arrays[f"{name}.weight"].T
    yield bias, arrays[f"{name}.bias"]
