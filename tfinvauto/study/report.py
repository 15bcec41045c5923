"""Writes the study's tables and figures, numbered as in the paper."""

import dataclasses
import io
from collections.abc import Mapping
from pathlib import Path

from matplotlib import figure

from tfdomains.report import templates
from tfdomains.report.diagnostic import Diagnostic
from tfinvauto.study import orthonormality
from tfinvauto.study.config import StudyConfig

type Results = Mapping[str, orthonormality.OrthonormalityMetrics]  # Keyed by variant.

_INTRODUCTION = (
    "Four autoencoders were trained to reconstruct the same images. E and D are the products of "
    "the linear layers of an encoder and of its decoder. Errors are in units of the pixels' "
    "variance. Tables and figures are numbered as in the InvAuto paper."
)
_TABLES = {
    "Table 1: cosines between the rows of E": ("cosine_mean", "cosine_std", "start_cosine_std"),
    "Table 2: norms of the rows of E": ("row_norm_mean", "row_norm_std", "start_row_norm_mean"),
    "Table 5: reconstruction of the test images": ("reconstruction_mse",),
    "Distance of DE from the identity": ("de_mse", "start_de_mse", "de_mse_floor"),
}
_BAR_CHART_TITLES = {
    "de_mse": "Fig. 2: MSE of DE - I",
    "diagonal_mse": "Fig. 14: on the diagonal",
    "off_diagonal_mse": "Fig. 15: off the diagonal",
    "off_diagonal_ratio": "Fig. 16: off-diagonal / diagonal",
}
# The paper's claims about InvAuto, as (description, metric key, ideal value).
_CLAIMS = (
    ("DE closest to the identity", "de_mse", 0),
    ("rows of E closest to orthogonal", "cosine_std", 0),
    ("rows of E closest to unit norm", "row_norm_mean", 1),
)


def diagnose_results(results: Results) -> list[Diagnostic]:
    diagnostics = []
    for claim, key, ideal in _CLAIMS:
        values = {variant: result.scalars[key] for variant, result in results.items()}
        invauto_value = values.pop("invauto")
        distance, best_baseline = min(
            (abs(value - ideal), variant) for variant, value in values.items()
        )
        verb = "has" if abs(invauto_value - ideal) < distance else "does not have"
        comparison = (
            f"{key} {invauto_value:.3g}, against {values[best_baseline]:.3g} for {best_baseline}"
        )
        diagnostics.append(Diagnostic(f"InvAuto {verb} {claim} ({comparison})."))
    return diagnostics


def write_report(path: Path, config: StudyConfig, results: Results) -> None:
    tables = {
        title: {
            variant: {k: f"{result.scalars[k]:.3g}" for k in keys}
            for variant, result in results.items()
        }
        for title, keys in _TABLES.items()
    }
    figures = {
        f"Figs. 1 and 17: DE, at up to {len(results['invauto'].product)} indices": _plot_products(
            results
        ),
        "Figs. 2 and 14 to 16: lower is closer to the identity": _plot_bars(results),
        "Fig. 4: cosines between the rows of E, as fractions of all pairs": _plot_histograms(
            results
        ),
    }
    templates.write_template(
        path,
        "article.html",
        title=f"Orthonormality of {config.network} autoencoders",
        lead=_INTRODUCTION,
        diagnostics=diagnose_results(results),
        tables=tables,
        images={title: _encode_png(plot) for title, plot in figures.items()},
        settings={"study": dataclasses.asdict(config)},
    )


def _plot_products(results: Results) -> figure.Figure:
    plot = _create_figure()
    for axes, (variant, result) in zip(plot.axes, results.items(), strict=True):
        image = axes.imshow(result.product, "RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        axes.set(title=variant, xticks=[], yticks=[])
    plot.colorbar(image, ax=plot.axes, shrink=0.8)
    return plot


def _plot_bars(results: Results) -> figure.Figure:
    plot = _create_figure()
    for axes, (key, title) in zip(plot.axes, _BAR_CHART_TITLES.items(), strict=True):
        axes.bar(list(results), [result.scalars[key] for result in results.values()])
        axes.set_title(title, fontsize="medium")
    return plot


def _plot_histograms(results: Results) -> figure.Figure:
    plot = _create_figure()
    for axes, (variant, result) in zip(plot.axes, results.items(), strict=True):
        axes.stairs(result.cosine_histogram, orthonormality.COSINE_BINS, fill=True)
        axes.set(title=variant, yscale="log", ylim=(1e-6, 1))
    return plot


def _create_figure() -> figure.Figure:
    plot = figure.Figure((10.5, 2.8), dpi=100, layout="constrained")
    plot.subplots(1, 4)
    return plot


def _encode_png(plot: figure.Figure) -> bytes:
    plot.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
