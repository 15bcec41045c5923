"""Model export: SavedModels for TF Serving, ONNX and LiteRT."""
