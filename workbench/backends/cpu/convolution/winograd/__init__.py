"""3×3 convolutions and their gradients by Winograd's F(2×2, 3×3).

A 2×2 *patch* of the result is made from 4×4 pixels. Pixels and weights each become 16 *terms*, and
16 products of those do the work of 36. Kernels transform one *block* of patches at a time, in
scratch memory, so the terms, which take four times the image's room, never leave the caches. Each
term's matrix is a *plane*. As in any product, the tiles take a *panel* of its columns and a
*layer* of its depth at a time.

The transforms only add, subtract and halve, so they lose little accuracy, and no output is touched
by a pixel outside its own window. But the taps of a window are mixed and parted again, so where a
tap contributes exactly nothing, rounding can leave a trace, and an infinite pixel can give NaN.
"""
