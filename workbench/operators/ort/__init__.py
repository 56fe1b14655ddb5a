"""The operators that ONNX Runtime's optimisers, quantisers and training graphs add to the standard.

A gradient node inherits all attributes of its forward node, so most take and ignore `**_`.
"""
