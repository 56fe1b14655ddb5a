"""The program that `layout` runs: DOT texts in, positions out. It imports little, to be quick.

Its arguments are the folders to import from.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any


def _frames(graph: Any) -> Iterator[tuple[str, str]]:
    for cluster in graph.subgraphs_iter():
        if (cluster.name or "").startswith("cluster"):
            yield cluster.name, cluster.graph_attr["bb"]
            yield from _frames(cluster)


def _placed(graph: Any) -> dict[str, Any]:
    graph.layout("dot")
    return {
        "bounds": graph.graph_attr["bb"],
        "boxes": {node: node.attr["pos"] for node in graph.nodes()},
        "links": {edge.attr["id"]: (edge.attr["pos"], edge.attr["lp"]) for edge in graph.edges()},
        "frames": dict(_frames(graph)),
    }


if __name__ == "__main__":
    sys.path += filter(None, sys.argv[1:])  # not the working directory, which is the user's
    from pygraphviz import AGraph

    print(json.dumps([_placed(AGraph(string=dot)) for dot in json.load(sys.stdin)]))
