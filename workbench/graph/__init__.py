"""ONNX files to `onnx_ir` graphs and back, and edits of those graphs."""
