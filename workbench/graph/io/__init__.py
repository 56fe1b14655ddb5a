"""Reads and writes .onnx files and their external data."""
