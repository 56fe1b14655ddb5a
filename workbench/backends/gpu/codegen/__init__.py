"""Writes WGSL. A shader is generic in size: its sizes and strides come as arguments."""
