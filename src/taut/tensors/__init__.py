"""Tensors, and lazy expressions over them.

An Expr wraps one graph node, `Expr.node`. Code that reads such graphs finds these in them:

- A tensor is a DATA node with the notes `name` and `borrowed`. A result that NumPy computed at once is one too, and
  if it is not finite, its note `computed_as` is a node for that call.
- A placeholder is any other INPUT node. Placeholders of one `name` are one argument. The note `schema` holds any rules.
- A variable is an INPUT node whose note `variable` is its `Variable`; the value now is `variable.array`.
- A lazy source is an INPUT node whose note `source` is a `Source`, which evaluates any graph that contains it.
- An assignment is an `ASSIGN` node on the target and the value. Whoever takes over the duty of running one calls
  `node.attrs["pending"].settle()`, or it warns that it was never evaluated.
- A user's operation has `node.op` of the type `UserOperation`, whose `instance` is the `Op`. It has `expand` if the Op
  has `define`, and always has `reference`.
"""

from taut.tensors.arithmetic import Arithmetic, call, is_placeholder, to_node
from taut.tensors.compiled import Compiled, compile
from taut.tensors.evaluation import Source, evaluate
from taut.tensors.expr import Expr, constant, evaluated, fmod, placeholder, truncate_div, variable, wrap
from taut.tensors.f32 import F32Tensor
from taut.tensors.op import Op, UserOperation
from taut.tensors.owned import Tensor, adopt, tensor, view
from taut.tensors.variables import ASSIGN, Variable

__all__ = [
    "ASSIGN", "Arithmetic", "Compiled", "Expr", "F32Tensor", "Op", "Source", "Tensor", "UserOperation", "Variable",
    "adopt", "call", "compile", "constant", "evaluate", "evaluated", "fmod", "is_placeholder", "placeholder", "tensor",
    "to_node", "truncate_div", "variable", "view", "wrap",
]  # fmt: skip
