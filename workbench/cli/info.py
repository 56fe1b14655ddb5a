"""`workbench info`"""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from workbench.cli.arguments import ModelPath
from workbench.cli.reporting import Json, print_json, reported
from workbench.data.owners import expected_schema, graph_of
from workbench.engine.support import cut_points, listed, unsupported_operators
from workbench.errors import quoted
from workbench.graph.types import TensorType, ValueType
from workbench.model.model import Model, load


def info(
    path: ModelPath,
    nodes: Annotated[bool, typer.Option("--nodes", help="List the nodes too.")] = False,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs, operators and parameter count."""
    with reported(as_json):
        model = load(path)
        facts = _facts(model)
        if as_json:
            rows = {"summary": [row._asdict() for row in model.summary()]} if nodes else {}
            print_json({**facts, **rows})
        else:
            typer.echo(_as_text(model, facts))
            if nodes:
                typer.echo(f"\n{model.summary()}")


def _described(values: Mapping[str, ValueType]) -> dict[str, Any]:
    return {
        name: {"dtype": str(kind.dtype), "shape": kind.shape}
        if isinstance(kind, TensorType)
        else {"type": str(kind)}
        for name, kind in values.items()
    }


def _facts(model: Model) -> dict[str, Any]:
    graph = graph_of(model)
    return {
        "inputs": _described(model.inputs),
        "outputs": _described(model.outputs),
        "parameters": graph.parameter_count,
        "nodes": len(graph.nodes),
        "operators": dict(Counter(node.op_type for node in graph.nodes).most_common()),
        "unsupported_operators": unsupported_operators(graph.ir),
        "runs_up_to": cut_points(graph, graph.outputs),
        "opsets": {domain or "ai.onnx": n for domain, n in graph.ir.opset_imports.items()},
        "producer": f"{graph.ir.producer_name or ''} {graph.ir.producer_version or ''}".strip(),
        "feature_names": model.feature_names,
        "class_names": model.class_names,
        "standardizes_input": expected_schema(model).scales_itself,
    }


def _as_text(model: Model, facts: dict[str, Any]) -> str:
    operators = ", ".join(f"{count} {name}" for name, count in facts["operators"].items())
    lines = [
        *(("Input", f"{name}: {kind}") for name, kind in model.inputs.items()),
        *(("Output", f"{name}: {kind}") for name, kind in model.outputs.items()),
        ("Parameters", f"{facts['parameters']:,}"),
        ("Nodes", f"{facts['nodes']:,}: {operators}"),
        ("Unsupported", listed(facts["unsupported_operators"])),
        ("Runs up to", facts["runs_up_to"] and quoted(facts["runs_up_to"], limit=20)),
        ("Opsets", ", ".join(f"{domain} {number}" for domain, number in facts["opsets"].items())),
        ("Made by", facts["producer"]),
        ("Features", facts["feature_names"] and quoted(facts["feature_names"], limit=20)),
        ("Classes", facts["class_names"] and quoted(facts["class_names"], limit=20)),
        ("Scaling", facts["standardizes_input"] and "inside the model, which takes raw features"),
    ]
    return "\n".join(f"{heading:<12}{text}" for heading, text in lines if text)
