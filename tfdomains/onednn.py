"""Keeps TensorFlow from using oneDNN on an x86 CPU without AVX-512.

TensorFlow passes a convolution's kernel in its plain layout, which oneDNN's optimized code accepts
only with AVX-512. Elsewhere oneDNN runs its reference loop, some 300 times slower. TensorFlow
enables oneDNN by itself on CPUs with AVX-VNNI, which many laptops have without AVX-512.
"""

import functools
import os
import platform
import sys

import numpy as np

from tfdomains import console

_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


def disable_if_slow() -> None:
    """TensorFlow reads the variable once, when it is imported."""
    if _lacks_avx512() and "tensorflow" not in sys.modules:
        os.environ.setdefault(_VARIABLE, "0")


@functools.cache
def warn_if_slow() -> None:
    if _lacks_avx512() and is_enabled():
        console.log_warning(
            "TensorFlow uses oneDNN on a CPU without AVX-512, where convolutions are hundreds of "
            f"times slower. Set {_VARIABLE}=0, or import this package before TensorFlow and Keras."
        )


def is_enabled() -> bool:
    from tensorflow.python.util import _pywrap_util_port  # It has no public equivalent.

    return bool(_pywrap_util_port.IsMklEnabled())


def _lacks_avx512() -> bool:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    has_avx512 = "X86_V4" in [*extensions["baseline"], *extensions.get("found", [])]
    return platform.machine().lower() in ("x86_64", "amd64") and not has_avx512
