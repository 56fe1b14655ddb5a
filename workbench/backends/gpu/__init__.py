"""The GPU back end: WGSL shaders through wgpu. It needs neither numba nor a vendor's toolkit."""
