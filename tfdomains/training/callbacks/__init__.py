"""Keras callbacks that set the schedule of `fit` and write a run directory, one job each."""
