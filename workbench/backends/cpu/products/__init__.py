"""The one product kernel, which serves matmul and the convolutions."""
