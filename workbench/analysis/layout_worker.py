"""The program that `layout` runs: DOT in, positions as JSON out. It imports little, to be quick."""

import json
import sys

import pygraphviz

if __name__ == "__main__":
    graph = pygraphviz.AGraph(string=sys.stdin.read())
    graph.layout("dot")
    placed = {
        "bounds": graph.graph_attr["bb"],
        "boxes": {node: node.attr["pos"] for node in graph.nodes()},
        "arrows": {edge.attr["id"]: (edge.attr["pos"], edge.attr["lp"]) for edge in graph.edges()},
    }
    json.dump(placed, sys.stdout)
