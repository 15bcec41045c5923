"""Tensor and image operations, with faster float32 implementations for the CPU."""
