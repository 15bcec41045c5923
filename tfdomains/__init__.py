"""What both models share: data, training, saving, export and the command line."""

from typing import TYPE_CHECKING

from tfdomains import lazy_exports, onednn

if TYPE_CHECKING:
    from tfdomains import errors
    from tfdomains.data.zipped_dataset import build_dataset

onednn.disable_if_slow()

__all__ = ["build_dataset", "errors"]
__getattr__ = lazy_exports.make_getattr(
    __name__, {"build_dataset": "data.zipped_dataset", "errors": "errors"}
)
