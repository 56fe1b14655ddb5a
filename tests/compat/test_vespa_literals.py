from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import WorkbenchError
from workbench.compat.vespa import Tensor, TensorType


@pytest.mark.parametrize(
    ("spec", "printed"),
    [
        (" tensor<float>( y[] , x[3] ) ", "tensor<float>(x[3],y[])"),
        ("tensor<double>(d2[1],d10[2],d1{})", "tensor(d1{},d10[2],d2[1])"),
        ("tensor<int8>(x[2147483647])", "tensor<int8>(x[2147483647])"),
        ("tensor()", "tensor()"),
    ],
)
def test_types_print_sorted_and_without_spaces(spec, printed):
    assert str(TensorType.parse(spec)) == printed


@pytest.mark.parametrize(
    "spec",
    [
        *["", "tensor", "tensor (x[1])", "tensor<int32>(x[1])", "tensor<>(x[1])", "tensor(x)"],
        *["tensor(x[0])", "tensor(x[-1])", "tensor(x[2147483648])", "tensor(x [1])", None],
        *["tensor(x[1],x[2])", "tensor(é[1])", "tensor(x[1],)", "tensor(x[1]) y"],
    ],
)
def test_a_malformed_type_is_refused(spec):
    with pytest.raises(WorkbenchError, match="is not a tensor type"):
        TensorType.parse(spec)


def test_types_are_equal_by_cell_type_and_sizes_except_for_scalars():
    same = ["tensor(x[1],y[])", "tensor<double>(y[],x[1])", "tensor<float>()", "tensor()"]
    others = ["tensor<float>(x[1],y[])", "tensor(x[1],y[3])", "tensor(x[1],y{})"]
    assert len({TensorType.parse(spec) for spec in same + others}) == 5


@pytest.mark.parametrize(
    ("literal", "values"),
    [
        ("tensor(x[2],y[2]): [ [1, 2],\n[3,4] ]", [[1, 2], [3, 4]]),
        ("tensor(y[2],x[3]):[[1,2,3],[4,5,6]]", [[1, 4], [2, 5], [3, 6]]),
        ("tensor(z[2],x[1],y[3]):[1,2,3,4,5,6]", [[[1, 4], [2, 5], [3, 6]]]),
        ("tensor(y[2],x[]):[[1,2],[3,4],[5,6]]", [[1, 2], [3, 4], [5, 6]]),
        ("tensor(x[5]):[-2.5,1e-3,NaN,-Infinity,.5f]", [-2.5, 1e-3, np.nan, -np.inf, 0.5]),
        ("tensor<int8>(y[2],x[2]):01Ff8002", [[1, -128], [-1, 2]]),
        ("tensor<bfloat16>(x[2]):3F80c000", [1, -2]),
        ("tensor<float>(x[1]):3FC00000", [1.5]),
        ("tensor(x[1]):3FF8000000000000", [1.5]),
        ("""tensor(x[2],y[2]):{{x:0,y:'1'}:2, {y:0,x:"1"}:3}""", [[0, 2], [3, 0]]),
        ("tensor(x[]):{1:2.5, 0:1.5}", [1.5, 2.5]),
        ("tensor<int8>(x[1]):[128]", [128]),
        ("tensor<bfloat16>(x[2]):[0.1,1e99]", [np.float32(0.1), np.inf]),
        ("3.5", 3.5),
        ("tensor():{3.5}", 3.5),
    ],
)
def test_literals_are_read_into_sorted_order_and_survive_printing(literal, values):
    tensor = Tensor.parse(literal)
    for read in (tensor, Tensor.parse(str(tensor))):
        assert read.type == tensor.type
        assert read.numpy().shape == np.shape(values)
        np.testing.assert_array_equal(read.numpy(), values)


@pytest.mark.parametrize(
    "printed",
    [
        "tensor<float>(x[2],y[2]):[[0.1, 2.0], [1.0E-5, -Infinity]]",
        "tensor<int8>(x[2]):[1, -128]",
        "tensor(x[],y[2]):{{x:0,y:0}:1.0, {x:0,y:1}:1.5E7}",
        "tensor(x{}):{a:1.0, 'b c':NaN}",
        "tensor(x{},y[2]):{{x:a,y:1}:1.0}",
        "tensor():{3.5}",
    ],
)
def test_tensors_print_as_in_vespa(printed):
    assert str(Tensor.parse(printed)) == printed


def test_cells_without_a_type_get_mapped_dimensions():
    assert str(Tensor.parse("{{y:b,x:a}:1}").type) == "tensor(x{},y{})"


MALFORMED = [
    ("", "expected a number"),
    (b"3.5", "not a bytes"),
    ("[1,2]", "need a type"),
    ("01FF", "expected a number"),
    ("tensor():3.5", "in braces"),
    ("tensor(x[2])", "expected ':'"),
    ("tensor(x[2]):[1,2", "found the end"),
    ("tensor(x[2]):[1,2]]", "expected the end"),
    ("tensor(x[2]):[1,inf]", "found 'inf'"),
    ("tensor(x[2]):[1,1_0]", "found '1_0'"),
    ("tensor(x[2],y[2]):[1,2,3]", "must have 4 items, but has 3"),
    ("tensor(x[],y[]):[[1,2],[3]]", "y must have 2 items"),
    ("tensor(x[],y[2]):[1,2]", r"expected '\['"),
    ("tensor(x[]):[]", "at least 1"),
    ("tensor<int8>(x[2]):01F", "4 hex digits"),
    ("tensor<int8>(x[]):01", r"expected '\['"),
    ("tensor(x[2]):{{x:2}:1}", "not an index"),
    ("tensor(x[2]):{{y:0}:1}", "must name"),
    ("tensor(x[2]):{{x:0}:1,{x:00}:2}", "comes twice"),
    ("tensor(x[2]):{0:1}", "an address"),
    ("tensor(x[]):{9999999999:1}", "needs all its"),
    ("tensor(x[2147483647],y[2147483647]):{}", "leaves out"),
    ("tensor(x[2147483647],y[2147483647]):[1]", "but has 1"),
    ("tensor(x[" + "9" * 5000 + "]):[1]", "must be a dimension"),
    ("tensor(x[]):" + "[" * 100_000, "expected a number"),
    ("tensor(x[1]):[" + "1" * 100_000 + "x]", "expected a number"),
    ("{" * 100_000, "name of another dimension"),
    (f"tensor({','.join(f'd{i}[]' for i in range(2000))}):" + "[" * 2000, "2000 dimensions"),
]


@pytest.mark.parametrize(("literal", "message"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_literal_is_refused_in_few_words(literal, message):
    with pytest.raises(WorkbenchError, match=message) as refusal:
        Tensor.parse(literal)
    assert len(str(refusal.value)) < 300


@given(
    st.sampled_from(["", "tensor():", "tensor(x[1]):", "tensor(x[],y[1]):", "tensor(x{}):"]),
    st.lists(st.sampled_from([*"[]{},:'xy01 ", "{x:0}:", "[1]", "NaN"]), max_size=8),
)
def test_any_text_is_either_read_or_refused(spec, pieces):
    with suppress(WorkbenchError):
        tensor = Tensor.parse(spec + "".join(pieces))
        assert Tensor.parse(str(tensor)) == tensor


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ("tensor(x[2]):[1,NaN]", "tensor<float>(x[]):[1.00009,NaN]", True),
        ("tensor(x[1]):[Infinity]", "tensor(x[1]):[Infinity]", True),
        ("tensor(x[2]):[1,2]", "{{x:1}:2,{x:0}:1}", True),
        ("tensor(x[1]):[0]", "tensor(x[1]):[0.0001]", False),
        ("tensor(x[1]):[1]", "tensor(y[1]):[1]", False),
        ("tensor(x[1]):[1]", "tensor(x[2]):[1,1]", False),
        ("tensor(x[1],y[2]):[1,1]", "tensor(x[2],y[1]):[1,1]", False),
        ("{{x:a}:1}", "{{x:b}:1}", False),
    ],
)
def test_tensors_are_equal_by_names_and_nearly_equal_cells(first, second, equal):
    assert (Tensor.parse(first) == Tensor.parse(second)) is equal
    assert (Tensor.parse(second) == Tensor.parse(first)) is equal
