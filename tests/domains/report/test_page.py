import base64
import json
import re

import pytest
from PIL import Image

from tfdomains.report import page
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.saving.run_directory import RunDirectory

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def directory(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.write_config({"model": "any", "config": {"class_names": [MARKUP]}})
    lines = [{"step": 10, "loss": 4.0}, {"step": 20, "loss": None}, {"step": 50, "loss": 2.0}]
    directory.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"st')
    directory.samples.mkdir()
    for step in 20, 50:
        Image.new("L", (3, 3), step).save(directory.samples / f"grid_{step:09}.png")
    return directory


def test_report_has_ordered_sections_and_is_self_contained(directory):
    page.record_status(
        directory, 50, 0.5, [Diagnostic("Fine."), Diagnostic("Broken.", True)], "Rows.", {}, {}
    )
    html = directory.report.read_text()

    assert re.findall("<h2>(.*)</h2>", html) == [
        "Diagnostics",
        "Samples",
        "Curves",
        "Scores",
        "Settings",
    ]
    assert html.index("Broken.") < html.index("Fine.")
    (image,) = re.findall(r'(?:src|href)="(.*?)"', html)
    assert base64.b64decode(image.split(",")[1]) == max(directory.samples.iterdir()).read_bytes()
    assert 'points="0.0,0.0 0.0,0.0 100.0,100.0"' in html


def test_user_text_is_html_escaped(directory):
    page.record_evaluation(
        directory, {"step": 50, "accuracy": {MARKUP: 1}, "findings": [Diagnostic(MARKUP)]}
    )
    html = directory.report.read_text()

    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 3


def test_report_omits_diagnostics_of_stale_evaluation(directory):
    page.record_status(directory, 20, 1.0, [Diagnostic("Unscored.")], "", {}, {})
    page.record_evaluation(
        directory, {"step": 20, "accuracy": {"b": 91.5}, "findings": [Diagnostic("Good.")]}
    )
    scored = directory.report.read_text()
    page.record_status(directory, 50, 1.0, [Diagnostic("Unscored.")], "", {}, {})
    later = directory.report.read_text()

    assert scored.index("Good.") < scored.index("Unscored.")
    assert "Good." not in later and "91.5" in later and "These are of step 20" in later
