"""The options that both models' `evaluate_model` share."""

import dataclasses

from tfdomains.config import Options, option
from tfdomains.data.sources import specs

_EVALUATOR_HELP = "Training data for the evaluator of {0}; the run's domain {0} if unset."


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    data_a: str | None = option(None, f"Test data of domain A: {specs.SPEC_FORMATS}.")
    data_b: str | None = option(None, "Test data of domain B.")
    judge_data_a: str | None = option(None, _EVALUATOR_HELP.format("A"))
    judge_data_b: str | None = option(None, _EVALUATOR_HELP.format("B"))
