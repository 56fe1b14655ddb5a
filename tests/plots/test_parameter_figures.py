from io import BytesIO

import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import DATA, new_session, train
from tests.support import floats, make_proto, node

FORMULA = r"$\nonsense$"


@pytest.fixture(scope="module")
def session():
    session = new_session()
    buffers = wb.analysis.Buffers(session)
    train(session, 2)
    buffers.keep(FORMULA)
    session.load_parameters({"batchnorm1.bias": [0.1, -99, 0.1, 0.1]})
    train(session, 5)
    return session


def drawn(figure):
    figure.savefig(BytesIO(), dpi=30)
    return figure.axes


@pytest.mark.parametrize(
    ("name", "arguments", "length"),
    [
        ("update_ratios", (), lambda row: row.ratio),
        ("dead_units", (DATA,), lambda row: 0.25),
        ("buffer_difference", (FORMULA, None), lambda row: row.relative),
    ],
)
def test_bars_are_as_long_as_the_measurements(session, name, arguments, length):
    (axes,) = drawn(getattr(wb.plots, name)(session, *arguments))
    rows = getattr(wb.analysis, name)(session, *arguments)
    assert [bar.get_width() for bar in axes.patches] == [length(row) for row in rows]
    assert [label.get_text() for label in axes.get_yticklabels()] == [row[0] for row in rows]


def test_the_map_and_a_tensor_show_a_models_names_as_text():
    nodes, weights = [node("MatMul", ["x", FORMULA], ["y"])], {FORMULA: floats(3, 2)}
    model = wb.load(make_proto(nodes, {"x": floats(1, 3)}, ["y"], weights))
    (axes,) = drawn(wb.plots.parameter_map(model))
    assert (axes.patches[-1].get_x(), axes.patches[-1].get_width()) == (0, 6)
    heat_map, *_ = drawn(wb.plots.parameter_tensor(model, FORMULA))
    assert (heat_map.get_title(), heat_map.get_xlabel()) == (FORMULA, "3 × 2")


def test_filters_over_three_channels_are_drawn_in_their_colours():
    session, red = new_session(), np.zeros((4, 3, 3, 3))
    red[:, 0] = 1
    session.load_parameters({"conv1.weight": red})
    heat_map, *_ = wb.plots.parameter_tensor(session, "conv1.weight").axes
    assert heat_map.images[0].get_array()[0, 0].tolist() == [1, 0.5, 0.5]


def test_the_blend_and_the_landscape_show_the_measured_losses(session):
    blend = session, FORMULA, None, DATA
    loss, _ = drawn(wb.plots.blend_losses(*blend, points=3))
    assert (loss.lines[0].get_ydata() == wb.analysis.blend_losses(*blend, points=3).loss).all()

    options = {"through": [FORMULA, "initial", None], "points": 3}
    found = wb.analysis.loss_landscape(session, DATA, **options)
    axes, scale = drawn(wb.plots.loss_landscape(session, DATA, **options))
    assert scale.get_ylim() == pytest.approx((found.loss.min(), found.loss.max()))
    assert {label.get_text(): label.xy for label in axes.texts} == found.places
