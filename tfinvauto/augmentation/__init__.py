"""Adds translations of its training images to an annotated data set."""
