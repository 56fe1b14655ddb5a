"""The WGSL of each elementwise operation. `library.wgsl` has the functions that these call."""

from collections.abc import Sequence

from workbench.arrays import FLOAT32, DType, is_half
from workbench.backends.gpu.codegen.elements import kind_of, wgsl_type, wrapped

_ANY = "fbiulx"

# By the kind of the last operand; see `kind_of`.
_TEMPLATES: dict[str, dict[str, str]] = {
    "copy": {_ANY: "{0}"},
    "early": {_ANY: "{0}"},
    "where": {_ANY: "select({2}, {1}, {0})"},
    "add": {"fiu": "{0} + {1}", "l": "long_add({0}, {1})"},
    "subtract": {"fiu": "{0} - {1}", "l": "long_subtract({0}, {1})"},
    "multiply": {"fiu": "{0} * {1}", "l": "long_multiply({0}, {1})"},
    "divide": {
        "f": "{0} / {1}",
        "iu": "select({0} / {1}, {1}, {1} == 0)",
        "l": "long_divide({0}, {1})",
    },
    "truncated_remainder": {
        "iu": "select({0} - {1} * ({0} / {1}), {1}, {1} == 0)",
        "l": "long_remainder({0}, {1}, false)",
    },
    "floored_remainder": {
        "i": "floored_remainder({0}, {1})",
        "u": "{0} % {1}",
        "l": "long_remainder({0}, {1}, true)",
    },
    "maximum": {
        "f": "maximum({0}, {1})",
        "iu": "max({0}, {1})",
        "b": "{0} | {1}",
        "l": "select({0}, {1}, long_less({0}, {1}))",
    },
    "minimum": {
        "f": "minimum({0}, {1})",
        "iu": "min({0}, {1})",
        "b": "{0} & {1}",
        "l": "select({1}, {0}, long_less({0}, {1}))",
    },
    "negative": {"fi": "-{0}", "l": "long_negative({0})"},
    "absolute": {"fiu": "abs({0})", "l": "long_absolute({0})"},
    "sign": {
        "f": "select(sign({0}), {0}, is_nan({0}))",
        "i": "sign({0})",
        "l": "long_of(select(i32(any({0} != vec2u())), -1, is_negative({0})))",
    },
    "relu": {"f": "maximum({0}, 0.0)", "i": "max({0}, 0)"},
    "power": {"f": "power({0}, {1})"},
    "floor": {"f": "floor({0})"},
    "ceil": {"f": "ceil({0})"},
    "round": {"f": "round({0})"},
    "nearest_float16": {"f": "from_float16(to_float16({0}))"},
    "nearest_bfloat16": {"f": "from_bfloat16(to_bfloat16({0}))"},
    "sqrt": {"f": "square_root({0})"},
    "exp": {"f": "exponential({0})"},
    "expm1": {"f": "expm1({0})"},
    "log": {"f": "logarithm({0})"},
    "log1p": {"f": "log1p({0})"},
    "sin": {"f": "sine({0})"},
    "cos": {"f": "wave({0}, 1u)"},
    "tanh": {"f": "hyperbolic_tangent({0})"},
    "erf": {"f": "erf({0})"},
    "sigmoid": {"f": "sigmoid({0})"},
    "softplus": {"f": "softplus({0})"},
    "equal": {"f": "ordered({0}, {1}) & ({0} == {1})", "biul": "all({0} == {1})"},
    "less": {"f": "ordered({0}, {1}) & ({0} < {1})", "iu": "{0} < {1}", "l": "long_less({0}, {1})"},
    "less_equal": {
        "f": "ordered({0}, {1}) & ({0} <= {1})",
        "iu": "{0} <= {1}",
        "l": "!long_less({1}, {0})",
    },
    "logical_and": {"b": "{0} & {1}"},
    "logical_or": {"b": "{0} | {1}"},
    "logical_not": {"b": "!{0}"},
    "bitwise_and": {"iul": "{0} & {1}"},
    "bitwise_or": {"iul": "{0} | {1}"},
    "bitwise_xor": {"iul": "{0} ^ {1}"},
    "bitwise_not": {"iul": "~{0}"},
    "scramble": {"i": "scramble({0})"},
    # These two are no primitives: ArgMax is the maximum of ranks.
    "rank": {"i": "rank_of({0}, {1})"},
    "ranked_index": {"l": "vec2u(~{0}.x, 0u)"},
}

# Integers go through int64, so that narrow ones wrap as they do in NumPy.
_AS_INT64 = {
    "f": "float_to_long({0})",
    "b": "vec2u(u32({0}), 0u)",
    "i": "long_of({0})",
    "u": "vec2u({0}, 0u)",
    "l": "{0}",
}


def _cast(source: DType, target: DType) -> str | None:
    if is_half(source) and target == FLOAT32:
        return f"from_{source}({{0}})"
    if source == FLOAT32 and is_half(target):
        return f"to_{target}({{0}})"
    old, new = kind_of(source), kind_of(target)
    if "x" in (old, new):
        return None
    if new == "f":
        return "long_to_float({0})" if old == "l" else "f32({0})"
    if new == "b":
        return "magnitude({0}) != 0u" if old == "f" else f"any({_AS_INT64[old]} != vec2u())"
    return _AS_INT64[old] if new == "l" else f"bitcast<{wgsl_type(target)}>({_AS_INT64[old]}.x)"


def template_of(name: str, operands: Sequence[DType], result: DType) -> str | None:
    """For `str.format` with the operands' names. None if there is no code for these types."""
    if name in ("cast", "store"):
        code = _cast(operands[0], result)
    else:
        choices = _TEMPLATES.get(name, {}).items()
        code = next((code for kinds, code in choices if kind_of(operands[-1]) in kinds), None)
    return code and wrapped(code, result)
