"""ONNX Runtime's on-device training: `api`, `artifacts` and `onnxblock`."""
