"""Makes every parameter an initializer of the main graph, wherever the file keeps it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import onnx_ir as ir

from workbench.graph import tables
from workbench.graph.aliases import recorded_name
from workbench.graph.building import Builder, register
from workbench.graph.contents import all_graphs, values_by_name
from workbench.graph.edits import renamed
from workbench.graph.facts import CHOSEN, SEPARATED
from workbench.graph.flows import Flows
from workbench.graph.roles import Roles, is_statistic_input


def lift_weights(model: ir.Model) -> None:
    """Some exporters put weights in Constant nodes, or inside subgraphs and functions. PyTorch
    stores equal tensors, such as fresh biases, only once, and copies them with Identity nodes;
    they must train apart.
    """
    roles, builder, separated = Roles(model), Builder(model), []
    for graph in list(all_graphs(model)):
        inner = [] if graph is model.graph else graph.initializers.values()
        for value in [*inner, *(node.outputs[0] for node in graph if len(node.outputs) == 1)]:
            copied = _copied_tensor(value)
            tensor = _own_tensor(value) if copied is None else copied
            if tensor is not None and roles.is_parameter(value, tensor):
                name = _lift(builder, roles.flows, value, tensor)
                separated += [] if copied is None else [name]
    separated += _separate_fresh_tensors(builder, roles)
    model.graph.meta[SEPARATED] = tuple(separated)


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
    own = _own_tensor(value)
    return _copied_tensor(value) if own is None else own


def _own_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is None:
        return value.const_value
    if node.domain or node.op_type != "Constant" or value.is_graph_output():
        return None
    numeric = node.attributes.keys() in ({"value"}, {"value_float"}, {"value_floats"})
    if not numeric or any(attribute.is_ref() for attribute in node.attributes.values()):
        return None
    return ir.convenience.get_const_tensor(value)


def _copied_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is None or node.domain or node.op_type != "Identity" or value.is_graph_output():
        return None
    source = node.inputs[0] if len(node.inputs) == 1 else None
    if source is None or not source.is_initializer() or source.graph is not node.graph:
        return None
    # A weight that is read only through Identity, as TensorFlow writes it, stays one weight.
    direct = any(user.op_type != "Identity" for user, _ in source.uses())
    return source.const_value if direct else None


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


def _separate_fresh_tensors(builder: Builder, roles: Roles) -> list[str]:
    """PyTorch's newer exporter merges equal tensors and leaves no Identity to tell of it.

    A tensor with one number throughout, as a fresh bias, scale or variance has, is taken to be
    such a one if several modules read it, or if it is both a weight and a statistic.
    """
    names = []
    for value in list(builder.model.graph.initializers.values()):
        owners = defaultdict(list)
        for use in value.uses():
            owners[recorded_name(*use) or _statistic_name(value, *use)].append(use)
        tensor = value.const_value
        if len(owners) < 2 or tensor is None or not roles.is_parameter(value, tensor):
            continue
        if not tables.is_uniform(tensor.numpy()):
            continue
        keeper = next(name for name in (None, value.name, *owners) if name in owners)
        for owner, uses in owners.items():
            if owner and owner != keeper:
                names.append(name := builder.fresh(owner))
                copy = register(builder.model, name, renamed(tensor, name, tensor.numpy()))
                for node, index in uses:
                    node.replace_input_with(index, copy)
    return names


def _statistic_name(value: ir.Value, node: ir.Node, index: int) -> str | None:
    part = "running_mean" if index == 3 else "running_var"
    return f"{value.name}.{part}" if is_statistic_input(node, index) else None
