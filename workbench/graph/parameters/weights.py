"""Decides what a file's parameters are: by its exporter's record, or else by their look."""

import re

import onnx_ir as ir

from workbench.graph import metadata
from workbench.graph.building import Builder
from workbench.graph.contents import values_by_name
from workbench.graph.parameters.aliases import find_aliases
from workbench.graph.parameters.initializers import lift_constants, lift_weights
from workbench.graph.parameters.linear_models import lift_attributes
from workbench.graph.parameters.roles import Role, Roles
from workbench.graph.parameters.scopes import (
    literals,
    preprocessing,
    separate_by_scope,
    tie_by_numbers,
)
from workbench.graph.parameters.sharing import Sharing
from workbench.graph.parameters.torch_record import TorchRecord
from workbench.graph.parameters.torch_sources import TorchSource, TorchSources

# What PyTorch and Paddle call a layer's parameters.
_PARAMETERS_NAME = re.compile(r"[\w.]+\.(weight|bias|[wb]_\d+)")


def find_parameters(model: ir.Model) -> Roles:
    """Makes each of the source's parameters one initializer of the main graph, with a role.

    Returns the judge of the model as it then is.
    """
    graph, builder = model.graph, Builder(model)
    copies = lift_weights(builder)
    looks = (first := Roles(model)).of_all()
    stored = [name for name, role in looks.items() if role.is_parameter]

    sources = None
    if record := TorchRecord(graph):
        sources = TorchSources(builder, record)
        copies, ties = {**copies, **sources.copies}, sources.ties
    else:
        learned = [name for name in stored if looks[name].kind != "fixed"]
        if model.producer_name != "onnx-workbench":  # whose scopes are calls, not layers
            copies |= separate_by_scope(builder, learned)
        ties = tie_by_numbers(builder, first.flows, learned)
    named = lift_constants(builder, first.flows, _PARAMETERS_NAME.fullmatch)
    estimators = lift_attributes(builder)

    judge = Roles(model)
    roles = judge.of_all()
    for name in (name for name in named if not roles[name].is_parameter):
        if judge.has_slope(graph.initializers[name]):
            roles[name] = Role("weight", "a single number with a parameter's name")
    roles.update(dict.fromkeys(estimators, Role("weight", "a linear model's own attribute")))
    weights = [name for name, role in roles.items() if role.kind == "weight"]
    for reason, names in [
        ("a literal in the source", literals(model, weights)),
        ("fitted by a step before the pipeline's estimator", preprocessing(model, estimators)),
    ]:
        roles.update((name, Role("fixed", reason)) for name in names if name in weights)
    for name, role in roles.items():
        recorded = sources and sources.role_of(graph.initializers[name], role, judge)
        roles[name] = recorded or role
    # One that trained until its copies were taken away stays, so that checkpoints keep their place.
    for name in (name for name in stored if name in roles and not roles[name].is_parameter):
        roles[name] = roles[name]._replace(kind="fixed")

    source = sources.source if sources else TorchSource()
    parameters = [name for name, role in roles.items() if role.is_parameter]
    taken = values_by_name(graph)
    graph.meta[metadata.ROLES], graph.meta[metadata.SOURCE] = roles, source
    graph.meta[metadata.SHARING] = Sharing(
        tuple(stored), frozenset(parameters) - set(stored), copies, ties
    )
    named_once = [name for name in dict.fromkeys([*stored, *parameters]) if name in taken]
    known = {
        key: n for n in parameters if (x := source.origins.get(n)) and not x.norm for key in x.keys
    }
    graph.meta[metadata.ALIASES] = find_aliases(judge.flows, named_once, taken, known)
    return judge
