"""The layers that ONNX Runtime's transformer optimiser and GenAI's model builder write."""
