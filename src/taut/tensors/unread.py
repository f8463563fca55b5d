"""Lets a derived expression, such as a gradient, be called with the placeholders of the one that it came from."""

from taut.functions.operations import same_schema
from taut.graph import Operation

# Its first operand. The others are placeholders that are asked for only to give their axes' lengths. The attribute
# `unread` names those that may be given, but need not be.
WITH_INPUTS = Operation("with_inputs", same_schema, lambda x, *_, unread: x, lambda x, *_, unread: x)
