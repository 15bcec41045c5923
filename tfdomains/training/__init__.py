"""Training: the trainer, its callbacks, distribution, and the `fit` integration."""
