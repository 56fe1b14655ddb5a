import sys
from types import SimpleNamespace

from workbench.backends.cpu.kernel import _announce


def test_the_notice_of_compiling_is_one_write_that_no_flush_can_split(monkeypatch):
    writes = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=writes.append))
    _announce.__wrapped__()
    assert writes == ["Compiling kernels for this processor. They are kept for next time.\n"]
