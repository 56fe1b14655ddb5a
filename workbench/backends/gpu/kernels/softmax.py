"""Softmax, its logarithm and cross-entropy, each in one dispatch."""

from workbench.backends.gpu.codegen.access import access, axes_of, count_of
from workbench.backends.gpu.codegen.lanes import Fold, Lanes, groups_for, lanes_for
from workbench.backends.gpu.codegen.shader import Dispatch, Shader, Walk, ceil_div
from workbench.backends.gpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.softmax import CrossEntropy, LogSoftmax, Softmax
from workbench.primitives.tensor import Tensor

Kind = Softmax | LogSoftmax | CrossEntropy


@lowers(Softmax, LogSoftmax, CrossEntropy)
def lower(plan: Plan, primitive: Kind, result: Tensor, x: View, *labels: View) -> None:
    plan.emit(softmax(primitive, x, plan.allocate(result, x.order, dense=False), *labels))


def softmax(primitive: Kind, x: View, y: View, labels: View | None = None) -> Dispatch:
    shader, axes = Shader(primitive.name), axes_of(x.shape)
    classes, kept = axes[primitive.axis], [axes[i] for i in x.order if i != primitive.axis]
    source, target = access(x, *axes), access(y, *axes)
    label = access(labels, *axes) if labels else None
    contiguous = source.runs_along([classes])
    lane_count = lanes_for(count_of(kept), classes.size, contiguous)
    rows = Walk(shader, kept, [source, target, *filter(None, [label])])
    lanes = Lanes(shader, lane_count, contiguous)
    row, is_real = rows.at(lanes.row), shader.let(f"{lanes.row} < {rows.count}")
    own = lanes.lane, shader.let(f"select(0, {shader.arg(classes.size)}, {is_real})"), lanes.count

    def logit(index: str) -> str:
        return shader.load(source, row, shader.place({classes: index}, [source]))

    peak = shader.var("-infinity()")
    with shader.loop(*own) as index:
        shader.add(f"{peak} = maximum({peak}, {logit(index)});")
    lanes.fold([Fold("maximum")], [peak])

    # The peak's own term, 1, is counted apart: it would round a tiny loss away.
    rest, peaks = shader.var("0.0"), shader.var("0.0")
    with shader.loop(*own) as index:
        shifted = shader.let(f"{logit(index)} - {peak}")
        is_peak = shader.let(f"magnitude({shifted}) == 0u")
        shader.add(f"{peaks} += f32({is_peak});")
        shader.add(f"{rest} += select(exponential({shifted}), 0.0, {is_peak});")
    lanes.fold([Fold("add")] * 2, [rest, peaks])

    if isinstance(primitive, Softmax):
        finish = f"exponential({{}} - {peak}) / {shader.let(f'{rest} + {peaks}')}"
    else:
        finish = f"(({{}} - {peak}) - {shader.let(f'log1p({rest} + ({peaks} - 1.0))')})"
    if label:
        with shader.block(f"if ({is_real} && {lanes.lane} == 0)"):
            chosen = logit(f"i32({shader.load(label, row)}.x)")
            shader.store(target, "-" + finish.format(chosen), row)
    else:
        with shader.loop(*own) as index:
            place = shader.place({classes: index}, [target])
            shader.store(target, finish.format(logit(index)), row, place)
    iterations = 3 * ceil_div(classes.size, lane_count)
    return shader.dispatch(groups_for(rows.size, lane_count), iterations)
