"""The operators that ONNX Runtime's training graphs and quantised models use beyond the standard.

A gradient node inherits all attributes of its forward node, so most take and ignore `**_`.
"""
