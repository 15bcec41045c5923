"""Annotated data sets: their formats, their splits, and the annotations of image copies."""
