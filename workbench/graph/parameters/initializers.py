"""Makes every parameter an initializer of the main graph, wherever the file keeps it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import onnx_ir as ir

from workbench.graph.building import Builder, register
from workbench.graph.contents import all_graphs, values_by_name
from workbench.graph.edits import renamed
from workbench.graph.flows import Flows
from workbench.graph.metadata import CHOSEN
from workbench.graph.nodes import constant_of
from workbench.graph.parameters import formulas
from workbench.graph.parameters.aliases import recorded_name
from workbench.graph.parameters.roles import Roles, is_statistic_input
from workbench.graph.parameters.sharing import separate


def lift_weights(builder: Builder) -> dict[str, str]:
    """Some exporters put weights in Constant nodes, or inside subgraphs and functions. PyTorch
    stores equal tensors, such as fresh biases, only once, and copies them with Identity nodes;
    they must train apart. Returns the tensor that each such copy was merged with.
    """
    model, copies = builder.model, {}
    roles = Roles(model)
    for value in _constants_elsewhere(model):
        source = _copied_value(value)
        tensor = _own_tensor(value if source is None else source)
        if tensor is not None and roles.of(value, tensor).is_parameter:
            name = _lift(builder, roles.flows, value, tensor)
            copies.update({name: source.name or ""} if source else {})
    return copies | _separate_fresh_tensors(builder, roles)


def lift_constants(builder: Builder, flows: Flows, is_wanted: Callable[[str], object]) -> list[str]:
    """The single float numbers that have such names, all as initializers of the main graph."""
    model, names = builder.model, []
    for value in [*model.graph.initializers.values(), *_constants_elsewhere(model)]:
        tensor = _own_tensor(value) if is_wanted(value.name or "") else None
        if tensor is not None and tensor.size == 1 and tensor.dtype.is_floating_point():
            is_there = value.is_initializer() and value.graph is model.graph
            names.append(value.name or "" if is_there else _lift(builder, flows, value, tensor))
    return [name for name in names if name in model.graph.initializers]


def _constants_elsewhere(model: ir.Model) -> Iterator[ir.Value]:
    """And other values, which are no constants."""
    for graph in list(all_graphs(model)):
        inner = [] if graph is model.graph else graph.initializers.values()
        yield from [*inner, *(node.outputs[0] for node in graph if len(node.outputs) == 1)]


def choosable(graph: ir.Graph, names: Iterable[str], parameters: Collection[str]) -> list[str]:
    """Those of the names that belong to float constants which are no parameters yet."""
    values = values_by_name(graph)
    others = (name for name in dict.fromkeys(names) if name in values and name not in parameters)
    tensors = ((name, _constant_tensor(values[name])) for name in others)
    return [name for name, x in tensors if x is not None and x.dtype.is_floating_point() and x.size]


def with_chosen(model: ir.Model, names: Collection[str]) -> ir.Model:
    """These float constants are parameters too, though no weights."""
    copy = model.clone()
    builder, flows = Builder(copy), Flows(copy)
    values = values_by_name(copy.graph)
    for value in (values[name] for name in names):
        if not value.is_initializer() and (tensor := _constant_tensor(value)) is not None:
            _lift(builder, flows, value, tensor)
    copy.graph.meta[CHOSEN] = (*copy.graph.meta.get(CHOSEN, ()), *names)
    return copy


def _constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    return _own_tensor(_copied_value(value) or value)


def _own_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is None:
        return value.const_value
    if node.domain or node.op_type != "Constant" or value.is_graph_output():
        return None
    numeric = node.attributes.keys() in ({"value"}, {"value_float"}, {"value_floats"})
    if not numeric or any(attribute.is_ref() for attribute in node.attributes.values()):
        return None
    return constant_of(value)


def _copied_value(value: ir.Value) -> ir.Value | None:
    node = value.producer()
    if node is None or node.domain or node.op_type != "Identity" or value.is_graph_output():
        return None
    source = node.inputs[0] if len(node.inputs) == 1 else None
    if source is None or not source.is_initializer() or source.graph is not node.graph:
        return None
    # A weight that is read only through Identity, as TensorFlow writes it, stays one weight.
    direct = any(user.op_type != "Identity" for user, _ in source.uses())
    return source if direct else None


def _lift(builder: Builder, flows: Flows, old: ir.Value, tensor: ir.TensorProtocol) -> str:
    """Puts an initializer of the main graph in the place of `old`. Returns its name."""
    model, home, node = builder.model, old.graph, old.producer()
    assert home is not None
    name = old.name or ""
    if home is not model.graph:
        if old.is_graph_output() or old.is_graph_input():
            return name
        # Other subgraphs may use the same name for something else.
        if sum(name in values_by_name(graph) for graph in all_graphs(model)) > 1:
            name = builder.fresh(name)
    new = register(model, name, renamed(tensor, name, tensor.numpy()))
    old.replace_all_uses_with(_reachable(builder, flows, new, home, {}))
    if node is None:
        del home.initializers[old.name or ""]
    else:
        home.remove(node, safe=True)
    return name


def _reachable(
    builder: Builder,
    flows: Flows,
    weight: ir.Value,
    graph: ir.Graph | None,
    passed: dict[ir.Function, ir.Value],
) -> ir.Value:
    """`weight` as `graph` can read it. A function sees nothing but its arguments."""
    for function in builder.model.functions.values():
        if graph is function.graph or any(graph is inner for inner in function.graph.subgraphs()):
            if function not in passed:
                position = len(function.inputs)
                passed[function] = ir.Value(name=builder.fresh(f"{weight.name}_argument"))
                function.inputs.append(passed[function])
                for call in flows.calls[function]:
                    call.resize_inputs(position + 1)
                    argument = _reachable(builder, flows, weight, call.graph, passed)
                    call.replace_input_with(position, argument)
            return passed[function]
    return weight


def _separate_fresh_tensors(builder: Builder, roles: Roles) -> dict[str, str]:
    """PyTorch's newer exporter merges equal tensors and leaves no Identity to tell of it.

    A tensor with one number throughout, as a fresh bias, scale or variance has, is taken to be
    such a one if several modules read it, or if it is both a weight and a statistic.
    """
    copies = {}
    for value in list(builder.model.graph.initializers.values()):
        owners = defaultdict(list)
        for use in value.uses():
            owners[recorded_name(*use) or _statistic_name(value, *use)].append(use)
        tensor = value.const_value
        if len(owners) < 2 or tensor is None or not roles.of(value, tensor).is_parameter:
            continue
        if not formulas.is_uniform(tensor.numpy()):
            continue
        keeper = next(name for name in (None, value.name, *owners) if name in owners)
        for owner, uses in owners.items():
            if owner and owner != keeper:
                copy = separate(builder, value, uses, owner)
                copy.metadata_props.update(value.metadata_props)
                copies[copy.name or ""] = value.name or ""
    return copies


def _statistic_name(value: ir.Value, node: ir.Node, index: int) -> str | None:
    part = "running_mean" if index == 3 else "running_var"
    return f"{value.name}.{part}" if is_statistic_input(node, index) else None
