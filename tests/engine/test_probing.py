import workbench as wb
from tests.engine.test_sizes import parsed
from workbench.engine.probing import placeholders
from workbench.transforms.batch_axis.freeing import takes_any_batch


def test_an_axis_that_is_declared_as_a_sum_gets_that_size():
    proto = parsed("""g (float[B,past] a, float[B,new] b, float[B,M] mask) => (float[B,M] y) {
        joined = Concat<axis=1>(a, b) y = Mul(joined, mask) }""")
    proto.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + new"
    graph = wb.load(proto)._graph
    assert placeholders(graph, graph.batch_axes, 7, 3)["mask"].shape == (3, 14)
    assert takes_any_batch(graph)
