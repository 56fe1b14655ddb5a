"""Users' objects on their way to a worker, as bytes that the scheduler never opens."""

import pickle
from typing import Generic, TypeVar

import cloudpickle

from workbench.errors import ArgumentError
from workbench.graph.contents import all_graphs
from workbench.graph.graph import Graph
from workbench.operators.registry import OPERATORS

Content = TypeVar("Content")


class Parcel(Generic[Content]):
    """Lambdas and a notebook's functions travel too, and so do the user's operators in `graph`."""

    def __init__(self, content: Content, graph: Graph) -> None:
        used = {(node.domain, node.op_type) for body in all_graphs(graph.ir) for node in body}
        operators = {
            key: own
            for key in used
            if (own := {n: op for n, op in OPERATORS.get(key, {}).items() if op.is_users})
        }
        try:
            self._operators, self._content = map(cloudpickle.dumps, (operators, content))
        except (pickle.PicklingError, TypeError) as error:
            raise ArgumentError(
                f"The job cannot be sent to the workers: {error}. Its data, loss, schedule and "
                "metrics must not hold a generator, an open file, a lock or a widget."
            ) from error

    def open(self) -> Content:
        for key, versions in pickle.loads(self._operators).items():
            OPERATORS.setdefault(key, {}).update(versions)
        content: Content = pickle.loads(self._content)
        return content
