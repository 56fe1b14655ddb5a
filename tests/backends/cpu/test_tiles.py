import re

import pytest

from workbench.backends.cpu.codegen.library import optimized_module
from workbench.backends.cpu.codegen.target import TARGET
from workbench.backends.cpu.products.tiles import MAX_VECTORS, Gathering, Tile, tallest_tile


@pytest.mark.skipif(TARGET.architecture != "x86_64", reason="it reads x86 assembly")
@pytest.mark.parametrize("vectors", range(1, MAX_VECTORS + 1))
@pytest.mark.parametrize("gathering", Gathering)
def test_the_tallest_tile_keeps_its_sums_in_registers(vectors, gathering):
    tile = Tile(tallest_tile(vectors), vectors, vectors, gathering=gathering)
    assembly = TARGET.machine().emit_assembly(optimized_module(tile.generate, "tile"))
    blocks = re.split(r"\n\.LBB\w+:|\n\tj\w+\t.*", assembly)
    loops = "".join(block for block in blocks if "fmadd" in block or "mulps" in block)
    assert loops
    assert not [line for line in loops.splitlines() if "%rsp" in line and "mm" in line]
