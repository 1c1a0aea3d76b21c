"""Whole models: the typed graph, its passes, and the kernels that it is cut into."""

from tunewright.graph.builder import GraphBuilder, graph_of_program
from tunewright.graph.graph import Graph, Node, Port, TensorType

__all__ = ["Graph", "GraphBuilder", "Node", "Port", "TensorType", "graph_of_program"]
