import os
import subprocess
import sys

import pytest

from tfdomains import onednn

VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


@pytest.mark.parametrize(
    ("found", "machine", "initial", "expected"),
    [
        (["X86_V3"], "x86_64", None, "0"),
        (["X86_V3"], "AMD64", "1", "1"),
        (["X86_V3", "X86_V4"], "x86_64", None, None),
        (["ASIMD"], "aarch64", None, None),
    ],
)
def test_default_is_off_only_on_x86_without_avx512(found, machine, initial, expected, monkeypatch):
    extensions = {"SIMD Extensions": {"baseline": [], "found": found}}
    monkeypatch.setattr(onednn.np, "show_config", lambda mode: extensions)
    monkeypatch.setattr(onednn.platform, "machine", lambda: machine)
    monkeypatch.setattr(os, "environ", {VARIABLE: initial} if initial else {})
    monkeypatch.delitem(sys.modules, "tensorflow")
    onednn.disable_if_slow()

    assert os.environ.get(VARIABLE) == expected


@pytest.mark.slow
@pytest.mark.parametrize("value", ["0", "1"])
def test_state_is_tensorflows_and_a_slow_one_gets_a_warning(value):
    code = (
        "from tfdomains import onednn; import tfcdaae; onednn._lacks_avx512 = lambda: True; "
        "tfcdaae.CDAAE(); print(int(onednn.is_enabled()))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {VARIABLE: value},
        capture_output=True,
        text=True,
    )

    assert result.stdout.strip() == value
    assert (f"Set {VARIABLE}=0" in result.stderr) == (value == "1")
