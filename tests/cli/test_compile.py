import gc

from workbench.backends.cpu.codegen import library
from workbench.backends.cpu.kernel import NativeFunction


def test_no_kernel_is_left_to_compile(workbench, monkeypatch):
    kernels = [value for value in gc.get_objects() if type(value) is NativeFunction]
    kernels = [k for k in kernels if k.function.__module__.startswith("workbench.")]
    for kernel in kernels:  # or those that earlier tests used would not be asked for
        monkeypatch.delitem(vars(kernel), "address", raising=False)
    asked, address_of = set(), library.address_of
    monkeypatch.setattr(library, "address_of", lambda k, g: asked.add(k) or address_of(k, g))

    assert str(library.cache_folder()) in workbench("compile").stderr
    assert {"run", "serve", "max_unpool"} <= {kernel.name for kernel in kernels} <= asked
