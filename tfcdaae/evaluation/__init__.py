"""Metrics and figures of a model, during and after training."""
