"""Makes a model take any batch size."""
