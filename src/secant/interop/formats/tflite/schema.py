"""The numbers that LiteRT's schema gives to its ops and types, and the layout of each op's options."""

from typing import Any, NamedTuple

import numpy as np

from secant.base import dtypes
from secant.interop.io.flatbuffer import Table

IDENTIFIER = b"TFL3"

_BUILTINS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE
    STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
    STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE
    STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
"""
BUILTINS = _BUILTINS.split()  # by their codes


class ElementType(NamedTuple):
    name: str
    dtype: Any = None  # in memory: `str` for strings, and None if secant has none such
    packed_bits: int = 0  # in the file, if several values share a byte


RESOURCE = ElementType("resource")
INT8 = ElementType("int8", dtypes.int8)

# By their codes
TYPES = (
    ElementType("float32", dtypes.float32),
    ElementType("float16", dtypes.float16),
    ElementType("int32", dtypes.int32),
    ElementType("uint8", dtypes.uint8),
    ElementType("int64", dtypes.int64),
    ElementType("string", str),
    ElementType("bool", dtypes.bool_),
    ElementType("int16", dtypes.int16),
    ElementType("complex64", dtypes.complex64),
    INT8,
    ElementType("float64", dtypes.float64),
    ElementType("complex128", dtypes.complex128),
    ElementType("uint64", dtypes.uint64),
    RESOURCE,
    ElementType("variant"),
    ElementType("uint32", dtypes.uint32),
    ElementType("uint16", dtypes.uint16),
    ElementType("int4", dtypes.int8, 4),
    ElementType("bfloat16", dtypes.bfloat16),
    ElementType("int2", dtypes.int8, 2),
    ElementType("uint4", dtypes.uint8, 4),
    ElementType("float8_e4m3fn"),
    ElementType("float8_e5m2"),
)


def element_type(code: int) -> ElementType:
    return TYPES[code] if 0 <= code < len(TYPES) else ElementType(f"number {code}")


class Field(NamedTuple):
    """One option. Its `kind` is a scalar type, `str`, a list of one dtype for a vector, or the names of an enum."""

    name: str
    kind: Any = int
    default: Any = 0

    def read(self, table: Table, slot: int) -> Any:
        if self.kind is str:
            return table.text(slot)
        if isinstance(self.kind, list):
            return table.numbers(slot, *self.kind)
        if isinstance(self.kind, tuple):
            code = table.scalar(slot, np.uint8)
            return self.kind[code] if code < len(self.kind) else code
        return table.scalar(slot, self.kind, bool(self.default) if self.kind is bool else self.default)


class Options(NamedTuple):
    """The table of an op's options. A field is None if it is a hint, or repeats what the op's tensors tell."""

    code: int  # in the union BuiltinOptions, or BuiltinOptions2 for REDUCE_WINDOW and StableHLO's ops
    fields: tuple[Field | None, ...]


def _each(names: str, kind: Any = int, default: Any = 0) -> list[Field]:
    return [Field(name, kind, default) for name in names.split()]


def _options(code: int, *fields: Field | None) -> Options:
    return Options(code, fields)


ACTIVATION = Field("activation", ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"))
PADDING = Field("padding", ("SAME", "VALID"))
WINDOW = (PADDING, *_each("stride_w stride_h"))
DILATIONS = _each("dilation_w dilation_h", default=1)
CLIPS = _each("cell_clip projection_clip", float)
TIME_MAJOR, MERGE_OUTPUTS = _each("time_major merge_outputs", bool)
RESIZING = _each("align_corners half_pixel_centers", bool)
REDUCERS = ("UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "LOGICAL_AND", "LOGICAL_OR")
LONGS = [np.int64]

# Names of ops -> their options. The other ops have none that matter.
_OPTIONS = {
    "ADD": _options(11, ACTIVATION),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": _options(5, *WINDOW, *_each("filter_w filter_h"), ACTIVATION),
    "BATCH_MATMUL": _options(101, *_each("adj_x adj_y", bool)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _options(69, ACTIVATION, *CLIPS, MERGE_OUTPUTS, Field("time_major", bool, True)),
    "BIDIRECTIONAL_SEQUENCE_RNN": _options(70, TIME_MAJOR, ACTIVATION, MERGE_OUTPUTS),
    "BUCKETIZE": _options(115, Field("boundaries", [np.float32])),
    "CALL_ONCE": _options(103, Field("subgraph")),
    "CONCATENATION": _options(10, Field("axis"), ACTIVATION),
    "CONV_2D": _options(1, *WINDOW, ACTIVATION, *DILATIONS),
    "CONV_3D CONV_3D_TRANSPOSE": _options(
        106, PADDING, *_each("stride_d stride_w stride_h"), ACTIVATION, Field("dilation_d", int, 1), *DILATIONS
    ),
    "CUMSUM": _options(102, *_each("exclusive reverse", bool)),
    "DEPTH_TO_SPACE": _options(94, Field("block_size")),
    "DEPTHWISE_CONV_2D": _options(2, *WINDOW, None, ACTIVATION, *DILATIONS),
    "DIV": _options(29, ACTIVATION),
    "EMBEDDING_LOOKUP_SPARSE": _options(20, Field("combiner", ("SUM", "MEAN", "SQRTN"))),
    "FAKE_QUANT": _options(58, *_each("min max", float), Field("num_bits"), Field("narrow_range", bool)),
    "FULLY_CONNECTED": _options(
        8, ACTIVATION, Field("weights_format", ("DEFAULT", "SHUFFLED4x16INT8")), Field("keep_num_dims", bool)
    ),
    "GATHER": _options(23, *_each("axis batch_dims")),
    "GELU": _options(116, Field("approximate", bool)),
    "HASHTABLE": _options(107, Field("table_id"), None, Field("value_type", np.int8)),
    "IF": _options(92, *_each("then_branch else_branch")),
    "L2_NORMALIZATION": _options(12, ACTIVATION),
    "LEAKY_RELU": _options(75, Field("alpha", float)),
    "LOCAL_RESPONSE_NORMALIZATION": _options(13, Field("depth_radius"), *_each("bias alpha beta", float)),
    "LSH_PROJECTION": _options(4, Field("type", ("UNKNOWN", "SPARSE", "DENSE"))),
    "LSTM": _options(14, ACTIVATION, *CLIPS, Field("kernel_type", ("FULL", "BASIC"))),
    "MIRROR_PAD": _options(77, Field("mode", ("REFLECT", "SYMMETRIC"))),
    "MUL": _options(21, ACTIVATION),
    "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": _options(27, Field("keep_dims", bool)),
    "ONE_HOT": _options(61, Field("axis")),
    "PACK": _options(59, None, Field("axis")),
    "REDUCE_WINDOW": _options(20, Field("function", REDUCERS)),
    "RESHAPE": _options(17, Field("new_shape", [np.int32])),
    "RESIZE_BILINEAR": _options(15, None, None, *RESIZING),
    "RESIZE_NEAREST_NEIGHBOR": _options(74, *RESIZING),
    "REVERSE_SEQUENCE": _options(87, *_each("seq_dim batch_dim")),
    "RNN": _options(7, ACTIVATION),
    "SKIP_GRAM": _options(18, *_each("ngram_size max_skip_size"), Field("include_all_ngrams", bool)),
    "SOFTMAX": _options(9, Field("beta", float)),
    "SPACE_TO_DEPTH": _options(19, Field("block_size")),
    "SQUEEZE": _options(30, Field("squeeze_dims", [np.int32])),
    "STRIDED_SLICE": _options(
        32, *_each("begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"), Field("offset", bool)
    ),
    "SUB": _options(28, ACTIVATION),
    "SVDF": _options(6, Field("rank"), ACTIVATION),
    "TRANSPOSE_CONV": _options(49, *WINDOW, ACTIVATION),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _options(71, ACTIVATION, *CLIPS, TIME_MAJOR),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _options(31, TIME_MAJOR, ACTIVATION),
    "UNPACK": _options(64, *_each("num axis")),
    "VAR_HANDLE": _options(111, *_each("container shared_name", str)),
    "WHILE": _options(93, *_each("cond body")),
    "STABLEHLO_CASE": _options(23, Field("branches", [np.int32])),
    "STABLEHLO_COMPOSITE": _options(21, None, Field("subgraph")),
    "STABLEHLO_GATHER": _options(
        16,
        *_each("offset_dims collapsed_slice_dims start_index_map", LONGS),
        Field("index_vector_dim", np.int64),
        Field("slice_sizes", LONGS),
    ),
    "STABLEHLO_PAD": _options(10, *_each("edge_padding_low edge_padding_high interior_padding", LONGS)),
    "STABLEHLO_REDUCE_WINDOW": _options(
        13, *_each("window_dimensions window_strides base_dilations window_dilations padding", LONGS), Field("reducer")
    ),
    "STABLEHLO_RNG_BIT_GENERATOR": _options(19, Field("algorithm", ("DEFAULT", "PHILOX", "THREEFRY"))),
    "STABLEHLO_SCATTER": _options(
        7,
        None,
        *_each("update_window_dims inserted_window_dims scatter_dims_to_operand_dims", LONGS),
        Field("index_vector_dim", np.int64),
        None,
        Field("reducer"),
    ),
}
OPTIONS = {name: options for names, options in _OPTIONS.items() for name in names.split()}
