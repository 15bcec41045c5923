"""Builds the task model's evaluation table, in the layout of Table 4, and its diagnostics."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.domains import DIRECTIONS
from tfdomains.errors import InputError
from tfdomains.report.diagnostic import Diagnostic
from tfinvauto.base_model import InvAutoBase
from tfinvauto.downstream import labels, mask_metrics, masks, task_metrics, task_outputs
from tfinvauto.downstream.task_metrics import Row, Table
from tfinvauto.downstream.task_model import TaskModel, load_task_model
from tfinvauto.inference import full_resolution
from tfinvauto.options import EvaluateOptions

_ROW_NAMES = "a", "b", *DIRECTIONS, "constant_a", "constant_b"

type _Predictions = dict[str, list[task_outputs.Prediction]]  # By row name, in natural order.


class _Scores(NamedTuple):
    """The predictions, and their comparison with the labels if there are any."""

    predictions: _Predictions
    diagnostics: list[Diagnostic]
    primary_metric: str = ""
    rows: Mapping[str, Row] = {}
    class_rows: Mapping[str, Row] = {}


def evaluate_task_model(
    model: InvAutoBase, sources: Mapping[str, ImageSource], options: EvaluateOptions
) -> tuple[dict[str, Table], list[Diagnostic]]:
    """Returns the table "task_model", and "task_model_iou" for masks; or none without a model."""
    label_specs = {
        domain: spec
        for domain, spec in (("a", options.task_labels_a), ("b", options.task_labels_b))
        if spec
    }
    if not options.task_model:
        if label_specs or options.sequence or options.task_pixels:
            raise InputError(
                "`task_labels_a`, `task_labels_b`, `task_pixels` and `sequence` need `task_model`."
            )
        return {}, []
    task = load_task_model(options.task_model, options.task_pixels)
    has_masks = any(Path(spec).expanduser().is_dir() for spec in label_specs.values())
    scores = (_score_masks if has_masks else _score_labels)(model, task, sources, label_specs)

    table = {name: dict(scores.rows.get(name, {})) for name in _ROW_NAMES}
    for name, predictions in scores.predictions.items():
        if name != (domain := name[0]):
            originals = scores.predictions[domain]
            table[name] |= task_metrics.compute_output_change(originals, predictions)
        if options.sequence or specs.is_video(sources[domain].spec):
            table[name] |= task_metrics.compute_jitter(predictions)
    table = _round_table(table)
    diagnostics = scores.diagnostics + [
        _describe_direction(direction, table, scores.primary_metric) for direction in DIRECTIONS
    ]
    if task.input_spec.dtype.is_floating:
        diagnostics.append(
            Diagnostic(f"The task model got {task.pixel_range} pixels; `task_pixels` changes that.")
        )
    class_tables = {"task_model_iou": _round_table(scores.class_rows)} if has_masks else {}
    return {"task_model": table} | class_tables, diagnostics


def _score_masks(
    model: InvAutoBase,
    task: TaskModel,
    sources: Mapping[str, ImageSource],
    label_specs: Mapping[str, str],
) -> _Scores:
    mask_paths = {}
    for domain, spec in label_specs.items():
        if not (directory := Path(spec).expanduser()).is_dir():
            raise InputError(
                f"`task_labels_{domain}` must be a directory of masks, like the other domain's "
                f"labels, got {spec}."
            )
        mask_paths[domain] = masks.match_masks(directory, sources[domain])
    scorer = mask_metrics.MaskScorer(task, mask_paths)
    predictions, _ = _run_task_model(model, task, sources, scorer)
    diagnostic = Diagnostic(f"The task model's output was read as {scorer.encoding.value}.")
    return _Scores(predictions, [diagnostic], scorer.primary_metric, *scorer.compute_tables())


def _score_labels(
    model: InvAutoBase,
    task: TaskModel,
    sources: Mapping[str, ImageSource],
    label_specs: Mapping[str, str],
) -> _Scores:
    if label_specs:
        task = task._replace(column=labels.parse_label_spec(next(iter(label_specs.values())))[1])
    explicit_labels = {d: labels.read_labels(spec, sources[d]) for d, spec in label_specs.items()}
    predictions, read_indices = _run_task_model(model, task, sources)
    try:
        labels_by_domain = _select_labels(sources, explicit_labels, read_indices)
        if not labels_by_domain:
            return _Scores(predictions, [])
        scorer = task_metrics.LabelScorer(
            [label for domain_labels in labels_by_domain.values() for label in domain_labels],
            len(predictions["a"][0].primary),
            task.class_names or sources["a"].class_names or sources["b"].class_names,
        )
    except InputError as error:
        if explicit_labels:
            raise
        return _Scores(predictions, [Diagnostic(f"The data's own labels are not used. {error}")])
    rows = {
        name: scorer.compute_row(row_predictions, labels_by_domain[name[0]])
        for name, row_predictions in predictions.items()
        if name[0] in labels_by_domain
    }
    for domain, domain_labels in labels_by_domain.items():
        rows[f"constant_{domain}"] = scorer.compute_constant_row(domain_labels)
    diagnostic = Diagnostic("The targets are the data's own labels or subdirectories.")
    return _Scores(predictions, [] if label_specs else [diagnostic], scorer.primary_metric, rows)


def _run_task_model(
    model: InvAutoBase,
    task: TaskModel,
    sources: Mapping[str, ImageSource],
    mask_scorer: mask_metrics.MaskScorer | None = None,
) -> tuple[_Predictions, dict[str, list[int]]]:
    """Returns the predictions, and the indices of each domain's images that they are for."""
    kernels, predictions, read_indices = full_resolution.freeze_kernels(model), {}, {}
    for direction in DIRECTIONS:
        domain, source = direction[0], sources[direction[0]]
        prediction_maps = task_outputs.collect_predictions(
            task,
            full_resolution.FullResolutionTranslator(model, direction, kernels),
            source,
            functools.partial(mask_scorer.update, direction) if mask_scorer else None,
        )
        read_indices[domain] = [
            index for index in labels.get_natural_order(source) if index in prediction_maps[0]
        ]
        predictions[domain], predictions[direction] = (
            [by_index[i] for i in read_indices[domain]] for by_index in prediction_maps
        )
    return predictions, read_indices


def _round_table(table: Mapping[str, Row]) -> Table:
    """Rounds to four significant digits, and drops empty rows."""
    return {n: {k: float(f"{v:.4g}") for k, v in row.items()} for n, row in table.items() if row}


def _select_labels(
    sources: Mapping[str, ImageSource],
    explicit_labels: Mapping[str, labels.Labels],
    read_indices: Mapping[str, Sequence[int]],
) -> dict[str, labels.Labels]:
    """Returns the labels of the images read: `explicit_labels`, or else the sources' targets."""
    all_labels = explicit_labels or {
        domain: domain_labels
        for domain, source in sources.items()
        if (domain_labels := source.get_targets())
    }
    labels_by_domain = {
        domain: [domain_labels[index] for index in read_indices[domain]]
        for domain, domain_labels in all_labels.items()
    }
    # Constant source labels, as in TFDS's cycle_gan, only identify the domain.
    min_distinct_count = 1 if explicit_labels else 2
    return {
        domain: domain_labels
        for domain, domain_labels in labels_by_domain.items()
        if len(set(domain_labels) - {None}) >= min_distinct_count
    }


def _describe_direction(direction: str, table: Table, metric_name: str) -> Diagnostic:
    source, target, row = direction[0], direction[-1], table[direction]
    prefix = f"{source.upper()} to {target.upper()}"
    if metric_name not in row:
        fraction = row.get("relative_change")
        if fraction is None:
            return Diagnostic(f"{prefix}: the task model's outputs change by {row['change']}.")
        return Diagnostic(
            f"{prefix}: the task model's outputs change by {fraction:.0%} of their mean difference "
            "between images. Labels are needed to tell whether that is an improvement."
        )
    before, after = table[source][metric_name], row[metric_name]
    text = (
        f"{prefix}: the task model's {metric_name} goes from {before} to {after}, where a constant "
        f"prediction has {table[f'constant_{source}'][metric_name]}."
    )
    target_score, sign = (
        table.get(target, {}).get(metric_name),
        -1 if metric_name == "rms_error" else 1,
    )
    if target_score is not None and sign * (target_score - before) > 0:
        recovered = (after - before) / (target_score - before)
        text += (
            f" That recovers {recovered:.0%} of the gap to its {target_score} on {target.upper()}."
        )
    return Diagnostic(text)
