"""Completes a shader's source, once it is known in which page each of its views lies."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from workbench.arrays import round_up
from workbench.backends.gpu.codegen.elements import WORD
from workbench.backends.gpu.codegen.shader import GROUPS, Dispatch
from workbench.backends.gpu.runtime.device import ARGUMENT_BYTES


def record_words(dispatch: Dispatch) -> int:
    """The elements of a uniform array lie a multiple of 16 bytes apart."""
    return round_up(len(dispatch.args), 4)


def batch_limit(dispatch: Dispatch) -> int:
    return ARGUMENT_BYTES // (record_words(dispatch) * WORD) if dispatch.batches else 1


@cache
def _library() -> str:
    return (files("workbench.backends.gpu.codegen") / "library.wgsl").read_text("utf-8")


def source_of(dispatch: Dispatch, pages: Mapping[int, int], writable: Sequence[bool]) -> str:
    """`pages` numbers the page of each argument that is a view.

    A page is bound once, however many views lie in it, since writable bindings must not overlap.
    """
    fields = ", ".join(f"a{index}: i32" for index in range(record_words(dispatch)))
    if dispatch.checks:
        status, is_refused = "var<storage, read_write> refusal: atomic<u32>;", "false"
    else:
        status, is_refused = "var<uniform> refusal: vec4u;", "refusal.x != 0u"
    bindings = [
        f"var<uniform> table: array<Arguments, {batch_limit(dispatch)}>;",
        status,
        *(
            f"var<storage, {'read_write' if writes else 'read'}> page{index}: array<u32>;"
            for index, writes in enumerate(writable)
        ),
    ]
    declared = "\n".join(f"@group(0) @binding({index}) {x}" for index, x in enumerate(bindings))
    body = re.sub(r"\bmemory(\d+)", lambda match: f"page{pages[int(match[1])]}", dispatch.body)
    return f"""{_library()}
struct Arguments {{ {fields} }}
{declared}
{dispatch.declarations}

@compute @workgroup_size({dispatch.threads})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) local: u32,
) {{
let args = table[{"id.z" if dispatch.batches else 0}];
let group = i32(id.y * grid.x + id.x);
let thread = i32(local);
if (group >= args.a{GROUPS} || {is_refused}) {{ return; }}
{body}
}}
"""
