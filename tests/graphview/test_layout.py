from itertools import combinations
from xml.etree import ElementTree

import pytest

import workbench as wb
from tests.analysis.graphs import CONTROL_FLOW, layered, named_nodes, parsed
from workbench.graphview import layout
from workbench.graphview.column import in_a_column
from workbench.graphview.drawing import Drawing
from workbench.graphview.outline import outline
from workbench.graphview.scopes import ScopeTree
from workbench.graphview.sections import sections_of


def sketch_of(model):
    tree = ScopeTree(model._graph)
    return Drawing(outline(tree, tree.overview(100))).sketch()


def tall():
    """Frames, and skips around them, with waists in between."""
    steps = "block{}/a", "block{}/b", "add{}"
    names = [step.format(i) for i in range(20) for step in steps]
    return sketch_of(named_nodes(names, {i: [i - 3, i - 1] for i in range(2, 60, 3)}))


def gap(a, b):
    """Between two rectangles. It is negative if they overlap."""
    return max(max(a[i] - b[i] - b[i + 2], b[i] - a[i] - a[i + 2]) for i in (0, 1))


def holds(outer, inner):
    return all(-1 <= inner[i] - outer[i] <= outer[i + 2] - inner[i + 2] + 1 for i in (0, 1))


def by_graphviz(sketch):
    return layout.Graphviz(sketch, seconds=60).wait(60)


@pytest.mark.parametrize("lay_out", [by_graphviz, in_a_column])
@pytest.mark.parametrize("sketch", [tall, lambda: sketch_of(parsed(CONTROL_FLOW))])
def test_boxes_lie_apart_in_their_frames_and_arrows_join_them(sketch, lay_out):
    size, boxes, routes, frames = lay_out(sketch := sketch())
    assert len(boxes) > len(frames) > 4
    assert all(gap(a, b) > 0 for a, b in combinations(boxes, 2))
    for item, place in zip([*sketch.boxes, *sketch.frames], boxes + frames, strict=True):
        assert holds((0, 0, *size) if item.frame is None else frames[item.frame], place)
    for (source, target, _), route in zip(sketch.links, routes, strict=True):
        assert boxes[source].y < boxes[target].y
        assert abs(gap(boxes[source], (*route.curve[0], 0, 0))) < 3
        assert abs(gap(boxes[target], (*route.tip, 0, 0))) < 3


def test_a_tall_graph_is_cut_into_sections_that_share_only_their_waists():
    first, second, third = sections_of(sketch := tall())
    assert set(first.boxes) & set(second.boxes) == {first.bottom} == {second.top}
    assert sorted(first.links + second.links + third.links) == list(range(len(sketch.links)))


def test_a_layout_that_runs_out_of_time_becomes_a_column():
    sketch = tall()
    assert layout.lay_out(sketch, seconds=0) == in_a_column(sketch)


def texts_of(model):
    return [text.text for text in ElementTree.fromstring(model._repr_svg_()).iterfind(".//{*}text")]


def test_a_model_shows_its_facts_and_its_graph():
    texts = texts_of(wb.nn.sequential((400,), [wb.nn.Dense(3), wb.nn.ReLU()]))
    assert {"float32 (batch, 400)", "1,203", "Gemm", "dense1", "(batch, 3)"} <= set(texts)


def test_the_picture_of_a_large_model_is_bounded():
    texts = texts_of(layered(200))
    assert len(texts) < 60
    assert "encoder.layer.0 … encoder.layer.19" in texts


def test_names_stay_text_in_the_picture():
    assert '<a b="&">\ufffd' in texts_of(named_nodes(['<a b="&">\x01']))
