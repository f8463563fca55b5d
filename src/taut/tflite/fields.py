"""The field numbers of the tables that are read, from TFLite's schema.fbs (version 3d) and metadata_schema.fbs."""


class Model:
    OPERATOR_CODES, SUBGRAPHS, DESCRIPTION, BUFFERS = range(1, 5)
    METADATA, SIGNATURES, EXTERNAL_GROUPS, EXTERNAL_BUFFERS = range(6, 10)


class MetadataEntry:
    NAME, BUFFER = range(2)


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
    OLD_BUILTIN_CODE, CUSTOM_CODE = range(2)
    BUILTIN_CODE = 3


class ModelMetadata:
    NAME, DESCRIPTION, VERSION, SUBGRAPHS, AUTHOR, LICENSE = range(6)


class SubgraphMetadata:
    INPUTS, OUTPUTS = range(2, 4)


class TensorMetadata:
    NAME, DESCRIPTION = range(2)
    CONTENT, PROCESS_UNITS = range(3, 5)
    FILES = 6


class Union:
    """Content and ProcessUnit, which each begin with a union."""

    TYPE, VALUE = range(2)


class BoundingBox:
    INDEX, TYPE, COORDINATE_TYPE = range(3)


class Audio:
    SAMPLE_RATE, CHANNELS = range(2)


class Normalization:
    MEAN, STD = range(2)


class ScoreCalibration:
    TRANSFORMATION, DEFAULT_SCORE = range(2)


class ScoreThresholding:
    THRESHOLD = 0


class AssociatedFile:
    NAME, TYPE = 0, 2
