"""Training with the graphs and checkpoint that ONNX Runtime's `generate_artifacts` writes."""
