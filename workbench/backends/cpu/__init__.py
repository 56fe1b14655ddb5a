"""Native kernels, and the thread pool and executor that run them.

Each kernel module holds the kernel's arguments, its numba code, and a function that turns
`View`s into an `Instruction`. Kernels work on raw addresses and trust those functions.
"""
