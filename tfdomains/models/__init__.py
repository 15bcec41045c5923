"""The backend-neutral base of both models, and its TensorFlow training step."""
