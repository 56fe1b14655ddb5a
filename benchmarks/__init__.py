"""Our speed beside PyTorch, JAX and ONNX Runtime. Run with `python -m benchmarks`."""
