"""The immutable, typed expression graph that every front end builds and every back end reads."""

from taut.graph.elementwise import apply, astype, bitcast, operand_dtypes, result_dtype, where
from taut.graph.leaves import Operand, as_node, constant, data, input_node, iota, size_node, weaken
from taut.graph.movement import broadcast_to, concatenate, index, lay_out, reshape, take, transpose, update, windows
from taut.graph.node import Location, Node, Operation, Region
from taut.graph.reductions import reduce, scan
from taut.graph.sizes import Dim, Shape, Size, Slice
from taut.graph.walk import definition, expand, interpret, rebuild, substitute, topological, with_args

__all__ = [
    "Dim", "Location", "Node", "Operand", "Operation", "Region", "Shape", "Size", "Slice", "apply", "as_node",
    "astype", "bitcast", "broadcast_to", "concatenate", "constant", "data", "definition", "expand", "index",
    "input_node", "interpret", "iota", "lay_out", "operand_dtypes", "rebuild", "reduce", "reshape", "result_dtype",
    "scan", "size_node", "substitute", "take", "topological", "transpose", "update", "weaken", "where", "windows",
    "with_args",
]  # fmt: skip
