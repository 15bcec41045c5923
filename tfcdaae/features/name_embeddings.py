"""Embeds class names with the text encoder of a vision-language backbone."""

import re
from collections.abc import Sequence

import numpy as np
from sklearn import preprocessing

from tfcdaae.adaptation.name_prior import NameEmbeddings
from tfcdaae.networks import backbone_runner
from tfdomains import console
from tfdomains.data.vector_cache import VectorCache
from tfdomains.models import pretrained, siglip

_TEMPLATES = ("a picture of a {}", "{}")
_GENERIC_TEXTS = (
    *("a picture", "a photo", "an image", "a picture of something"),
    *(f"a picture of {kind}" for kind in ("a thing", "an object", "a person", "an animal")),
    *(f"a picture of {kind}" for kind in ("a plant", "a vehicle", "a building", "a landscape")),
    *(f"a picture of {kind}" for kind in ("food", "a machine", "a texture")),
)
_WORD_BOUNDARY = re.compile(r"[_\-./]+|(?<=[a-z]{2})(?=[A-Z][a-z])")


def embed_names(preset: str, backbone_hash: str, names: Sequence[str]) -> NameEmbeddings:
    """Loads the text encoder only if the cache lacks one of the texts."""
    words = [_WORD_BOUNDARY.sub(" ", name) for name in names]
    texts = [*_GENERIC_TEXTS, *(template.format(w) for w in words for template in _TEMPLATES)]
    token_ids = siglip.tokenize_texts(preset, texts)
    keys = [row.tobytes().hex() for row in token_ids]
    cache = VectorCache(f"{backbone_hash}/text")
    vectors = cache.read_vectors(keys)
    if missing := [index for index, key in enumerate(keys) if key not in vectors]:
        encoder, size = siglip.load_text_encoder(preset), backbone_runner.BATCH_SIZE
        runner = backbone_runner.BackboneRunner(
            encoder, lambda ids: encoder(pretrained.pack_inputs(encoder, ids))
        )
        batches = np.split(np.array(missing), range(size, len(missing), size))
        for batch in console.show_progress(batches, desc="Embedding class names", unit="batch"):
            rows = runner.run_batch(token_ids[batch])
            computed = {keys[index]: row for index, row in zip(batch, rows, strict=True)}
            cache.write_vectors(computed)
            vectors |= computed
    units = preprocessing.normalize(np.stack([vectors[key] for key in keys]))
    generic, prompts = np.split(units, [len(_GENERIC_TEXTS)])
    classes = preprocessing.normalize(prompts.reshape(len(names), len(_TEMPLATES), -1).sum(axis=1))
    scale = siglip.read_logit_scale(preset)
    return NameEmbeddings(scale * classes, scale * generic)
