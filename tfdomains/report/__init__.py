"""Evaluation results and the HTML report of a run."""
