"""The export options, shared by the command and `model.export`."""

import dataclasses

from tfdomains.config import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    format: str = option(
        "tf_saved_model",
        "A SavedModel for TF Serving, or the networks without preprocessing for another runtime.",
        choices=("tf_saved_model", "onnx", "litert"),
    )
    device: str = option(
        "cpu", "The device to optimize for. Either export runs on both.", choices=("cpu", "gpu")
    )
