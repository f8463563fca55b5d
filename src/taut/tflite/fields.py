"""The field numbers of the tables that are read, from TFLite's schema.fbs (version 3d)."""


class Model:
    OPERATOR_CODES, SUBGRAPHS, DESCRIPTION, BUFFERS = range(1, 5)
    SIGNATURES, EXTERNAL_GROUPS, EXTERNAL_BUFFERS = range(7, 10)


class Subgraph:
    TENSORS, INPUTS, OUTPUTS, OPERATORS, NAME = range(5)


class Tensor:
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, IS_VARIABLE, SPARSITY, SHAPE_SIGNATURE, HAS_RANK = range(9)
    EXTERNAL_BUFFER = 10


class Buffer:
    DATA, OFFSET, SIZE = range(3)


class ExternalBuffer:
    ID, GROUP, OFFSET, LENGTH, PACKING = range(5)


class ExternalGroup:
    NAME = 0


class Quantization:
    SCALE, ZERO_POINT, DETAILS_TYPE, DETAILS, AXIS = range(2, 7)


class Details:
    """Both BlockwiseQuantization and MultiAxisQuantization, which differ in their last field."""

    SCALES, ZERO_POINTS, BLOCK_SIZE = range(3)
    BLOCK_SHAPE = AXES = 3


class Sparsity:
    TRAVERSAL_ORDER, BLOCK_MAP, LEVELS = range(3)


class Level:
    """DimensionMetadata. Each union's type is the field before it."""

    FORMAT, DENSE_SIZE = range(2)
    SEGMENTS, INDICES = 3, 5


class IndexVector:
    VALUES = 0


class Signature:
    INPUTS, OUTPUTS, KEY = range(3)
    SUBGRAPH = 4


class TensorMap:
    NAME, INDEX = range(2)


class Operator:
    CODE_INDEX, INPUTS, OUTPUTS = range(3)


class OperatorCode:
    OLD_BUILTIN_CODE = 0
    BUILTIN_CODE = 3
