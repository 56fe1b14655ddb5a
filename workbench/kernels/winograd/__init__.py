"""3×3 convolutions and their gradients by Winograd's F(2×2, 3×3).

A 2×2 *patch* of the result is made from 4×4 pixels. Pixels and weights each become 16 *terms*, and
16 products of those do the work of 36. Kernels transform one block of patches at a time, in
scratch memory, so the terms, which take four times the image's room, never leave the caches.

The transforms only add, subtract and halve, so they lose little accuracy, and no output is touched
by a pixel outside its own window. But an infinite pixel can give NaN, not infinity.
"""
