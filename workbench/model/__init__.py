"""`Model`: an ONNX file that runs."""
