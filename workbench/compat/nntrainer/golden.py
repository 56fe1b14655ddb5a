"""Reads, writes and checks golden files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape, convert
from workbench.compat.nntrainer.case import Case
from workbench.compat.nntrainer.records import Golden, read_records, stored_type, write_records
from workbench.compat.nntrainer.report import (
    DROPOUT_RULE,
    FLOAT16_RULE,
    FLOAT32_RULE,
    UNCHANGED,
    Report,
    SectionCheck,
    compare,
)
from workbench.errors import ArgumentError, FileError, unknown_name, whole_number
from workbench.files import PathLike, as_path
from workbench.operators.operands import require_table


@dataclass(frozen=True)
class _Options:
    format: str = "nchw"
    seed: int = 0
    inference: bool = False
    skip_grad: bool = False
    skip_deriv: bool = False
    skip_cosine: bool = False
    dropout_match: bool = False


def _prepare(
    layer: str, properties: Iterable[str], shapes: str | Sequence[str], given: Mapping[str, Any]
) -> tuple[Case, _Options]:
    defaults = {option.name: option.default for option in fields(_Options)}
    for name, value in given.items():
        if name not in defaults:
            raise unknown_name("option", name, defaults)
        if isinstance(defaults[name], bool) and not isinstance(value, bool | np.bool_):
            raise ArgumentError(f"The option {name} must be True or False, not {value!r}.")
    options = _Options(**given)
    whole_number("seed", options.seed, minimum=0)
    return Case(layer, properties, shapes, options.format, options.inference), options


def read_golden(
    path: PathLike,
    layer: str,
    properties: Iterable[str],
    input_shapes: str | Sequence[str],
    **options: Any,
) -> Golden:
    """The arrays of a file. It holds no shapes, so this takes what `check_golden` takes."""
    case, _ = _prepare(layer, properties, input_shapes, options)
    return read_records(as_path(path), case.layout)


def check_golden(
    path: PathLike,
    layer: str,
    properties: Iterable[str],
    input_shapes: str | Sequence[str],
    **options: Any,
) -> Report:
    """Runs the layer on the file's weights and inputs, and compares the rest of the file.

    `layer`, `properties` and `input_shapes` are spelled as in nntrainer. The options are `format`
    ("nchw" or "nhwc"), `seed` (for dropout), and the flags `inference`, `skip_grad`, `skip_deriv`,
    `skip_cosine` and `dropout_match`. A file whose records do not fit the layer is a `FileError`.
    """
    source = as_path(path)
    case, chosen = _prepare(layer, properties, input_shapes, options)
    expected = read_records(source, case.layout)
    if fault := case.bad_index(expected.inputs):
        raise FileError(f"In '{source}', the record {fault}")
    with np.errstate(all="ignore"):  # the report tells of whatever is not finite
        actual = case.run(expected.initial_weights, expected.inputs, chosen.seed)

    def section(name: str, *, masked: bool = False, skipped: bool = False) -> SectionCheck:
        half = stored_type(source, name) != FLOAT32
        rule = FLOAT16_RULE if half else DROPOUT_RULE if masked else FLOAT32_RULE
        if masked or chosen.skip_cosine:
            rule = rule._replace(cosine=None, ignores_zeros=masked)
        return compare(getattr(actual, name), getattr(expected, name), rule, skipped=skipped)

    return Report(
        section("outputs", masked=chosen.dropout_match),
        section("weight_gradients", skipped=chosen.skip_grad),
        section("final_weights"),
        section("input_derivatives", masked=chosen.dropout_match, skipped=chosen.skip_deriv),
        compare(actual.inputs, expected.inputs, UNCHANGED),
    )


def write_golden(
    path: PathLike,
    layer: str,
    properties: Iterable[str],
    input_shapes: str | Sequence[str],
    *,
    weights: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Golden:
    """Runs the layer, writes the file, and returns what it computed.

    `weights` and `inputs` have the names that a `Golden` gives them. Those left out are drawn
    from `seed`. The options are those of `check_golden`; every section is always written.
    """
    target = as_path(path)
    case, chosen = _prepare(layer, properties, input_shapes, options)
    random = np.random.default_rng(chosen.seed)

    def filled(section: str, given: Mapping[str, Any] | None) -> dict[str, Array]:
        drawn = {}
        for name, shape in case.layout[section].items():
            require_table(*shape)
            if section == "inputs" and case.table_rows:
                drawn[name] = random.integers(case.table_rows, size=shape).astype(FLOAT32)
            else:
                centre = 1 if name in ("gamma", "moving_variance") else 0
                drawn[name] = random.uniform(centre - 0.5, centre + 0.5, shape).astype(FLOAT32)
        arrays = {**drawn, **_checked(given, case.layout[section])}
        return {name: _as_stored(x, target, section) for name, x in arrays.items()}

    initial, feeds = filled("initial_weights", weights), filled("inputs", inputs)
    if fault := case.bad_index(feeds):
        raise ArgumentError(f"The input {fault}")
    with np.errstate(all="ignore"):  # writing refuses whatever is not finite
        golden = case.run(initial, feeds, chosen.seed)
    write_records(target, case.layout, golden)
    return golden


def _checked(given: Mapping[str, Any] | None, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"Expected a dict of arrays with the names {list(shapes)}.")
    arrays = {}
    for name, value in (given or {}).items():
        if name not in shapes:
            raise unknown_name("record", name, shapes)
        array = convert(value, FLOAT32, f"The value for {name!r}")
        if [n for n in array.shape if n != 1] != [n for n in shapes[name] if n != 1]:
            raise ArgumentError(
                f"The value for {name!r} has shape {array.shape}. Give it the record's shape, "
                f"{shapes[name]}; axes of size 1 may be left out."
            )
        arrays[name] = array.reshape(shapes[name])
    return arrays


def _as_stored(array: Array, path: Path, section: str) -> Array:
    """Rounded before the run, so that the results belong to what the file holds."""
    with np.errstate(over="ignore"):
        return array.astype(stored_type(path, section)).astype(FLOAT32)
