from io import BytesIO

import numpy as np
import pytest

import workbench as wb
from tests.support import floats, small_batch, small_classifier

nn = wb.nn
FORMULA = r"$\undefined$"  # which fails to draw if it is taken for one


def drawn(figure):
    figure.savefig(BytesIO(), dpi=30)
    return figure.axes


def test_figures_of_pictures_show_the_numbers_of_the_analysis():
    model = nn.sequential((8, 8, 3), [nn.Flatten(), nn.Dense(2)])
    data = wb.data.Dataset(floats(9, 8, 8, 3), np.arange(9) % 2, class_names=[FORMULA, "b"])
    found = wb.analysis.predict(model, data)
    grid = drawn(wb.plots.sample_grid(model, data))
    assert [int(axes.get_title()) for axes in grid] == found.worst().tolist()
    (matrix,) = drawn(wb.plots.confusion_matrix(model, data))
    counts = found.confusion().counts
    assert [int(text.get_text()) for text in matrix.texts] == counts[counts > 0].tolist()
    heat = drawn(wb.plots.saliency_map(model, data, 3, target=0))[1].images[0].get_array()
    assert np.array_equal(heat, wb.analysis.saliency_map(model, data, 3, target=0).values)


def test_figures_of_few_features_show_the_samples_and_the_model():
    model, data = nn.sequential((2,), [nn.Dense(5), nn.Tanh(), nn.Dense(2)]), wb.data.moons()
    data.class_names[0] = data.feature_names[0] = FORMULA
    (plane,) = drawn(wb.plots.decision_boundary(model, data))
    assert np.allclose(plane.collections[1].get_offsets(), data.x[data.y == 1])
    assert len(drawn(wb.plots.hidden_units(model, data))) == 5

    model = nn.sequential((2,), [nn.Dense(1)])
    surface = drawn(wb.plots.decision_boundary(model, (data.x, data.x[:, 0])))[0].images[0]
    corner = model.run([surface.get_extent()[::2]])["output"].item()
    assert surface.get_array()[0, 0] == pytest.approx(corner, abs=1e-6)

    model, data = nn.sequential((1,), [nn.Dense(1)]), wb.data.wave()
    x, y = drawn(wb.plots.fitted_curve(model, data))[0].lines[0].get_data()
    assert np.allclose(y, model.run(x[:, None])["output"][:, 0], atol=1e-6)
    dots = drawn(wb.plots.residuals(model, data))[0].collections[0].get_offsets()
    assert np.allclose(dots.sum(1), data.y[:, 0], atol=1e-6)
    with pytest.raises(wb.WorkbenchError, match="from 2 input"):
        wb.plots.decision_boundary(model, data)


def test_figures_of_standardized_features_have_their_original_units():
    raw = wb.data.moons()
    raw.x = raw.x * [10, 2000] + [40, 50_000]
    data = raw.standardized()
    weights = {"dense1.weight": [[1, -2]], "dense1.bias": [0.3]}
    model = nn.sequential((2,), [nn.Dense(1)]).with_parameters(weights)
    (plane,) = drawn(wb.plots.decision_boundary(model, data))
    assert np.allclose(plane.collections[1].get_offsets(), raw.x[raw.y == 1])
    assert np.abs(data.scaling(plane.lines[0].get_xydata()) @ [1, -2] + 0.3).max() < 1e-4
    (line,) = wb.analysis.decision_boundary(model, data).lines
    assert np.abs(line @ [1, -2] + 0.3).max() < 1e-4

    model = nn.sequential((1,), [nn.Dense(1)])
    data = wb.data.Dataset(raw.x[:, :1], raw.x[:, 1:]).standardized()
    x, y = drawn(wb.plots.fitted_curve(model, data))[0].lines[0].get_data()
    assert np.allclose(y, model.run(data.scaling(x[:, None]))["output"][:, 0], atol=1e-5)


def test_figures_of_a_diagnosis_have_a_bar_per_row():
    def widths(figure):
        return [bar.get_width() for bar in drawn(figure)[0].patches]

    model, feeds = small_classifier(), small_batch()
    other = small_classifier(seed=1)
    rows = wb.analysis.compare(model, other, feeds).activations
    assert widths(wb.plots.compare(model, other, feeds)) == [row.relative for row in rows]
    rows = wb.analysis.find_non_finite(model, feeds)
    assert widths(wb.plots.find_non_finite(model, feeds)) == [row.peak for row in rows]
    times = widths(wb.plots.profile_nodes(model, feeds))
    assert (len(times) >= 3, times) == (True, sorted(times, reverse=True))
