"""Finds the files of a pretrained model, in a directory or on the Hugging Face Hub."""

from pathlib import Path

from tfdomains.errors import InputError, get_first_sentence

HUB_PREFIX = "hf://"
WEIGHTS = "model.safetensors"


def get_file(preset: str, name: str) -> Path:
    """Returns a file of a directory, or of hf://OWNER/NAME, which is downloaded once.

    Raises:
        InputError: There is no such file, or it cannot be downloaded.
    """
    if not preset.startswith(HUB_PREFIX):
        if (path := Path(preset, name).expanduser()).is_file():
            return path
        raise InputError(f"{preset} has no file {name}.")
    import huggingface_hub  # Slow to import.

    arguments = preset.removeprefix(HUB_PREFIX), name
    # Looking in the cache first avoids a request, and its retries on a machine that is offline.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(*arguments), str):
        return Path(cached)
    if cached is not None:  # The cache records that the file does not exist.
        raise InputError(f"{preset} has no file {name}.")
    verbosity = huggingface_hub.logging.get_verbosity()
    huggingface_hub.logging.set_verbosity_error()  # Else each retry logs two lines.
    try:
        return Path(huggingface_hub.hf_hub_download(*arguments))
    except Exception as error:  # The hub client has no common exception class.
        cause = get_first_sentence(str(error))
        raise InputError(f"Cannot download {name} of {preset}: {cause}.") from error
    finally:
        huggingface_hub.logging.set_verbosity(verbosity)


def find_file(preset: str, name: str) -> Path | None:
    """Returns `get_file` of an optional file, or None."""
    try:
        return get_file(preset, name)
    except InputError:
        return None
