"""cuDNN's enumerations, as far as we use them. A test holds them against `cudnn_graph.h`."""

import ctypes
from typing import Any

DESCRIPTORS = {
    "POINTWISE": 0, "CONVOLUTION": 1, "ENGINE": 2, "ENGINECFG": 3, "ENGINEHEUR": 4, "EXECUTION_PLAN": 5,
    "OPERATION_CONVOLUTION_FORWARD": 10, "OPERATION_POINTWISE": 13, "OPERATIONGRAPH": 15, "VARIANT_PACK": 16,
    "TENSOR": 17, "MATMUL": 18, "OPERATION_MATMUL": 19, "REDUCTION": 21, "OPERATION_REDUCTION": 22, "RESAMPLE": 24,
    "OPERATION_RESAMPLE_FWD": 25,
}  # fmt: skip

ENUMS: dict[str, tuple[str, dict[str, int]]] = {
    "DATA_TYPE": ("DATA_", {"FLOAT": 0, "DOUBLE": 1, "HALF": 2, "INT32": 4, "BFLOAT16": 9, "BOOLEAN": 11}),
    "CONVOLUTION_MODE": ("", {"CROSS_CORRELATION": 1}),
    "HEUR_MODE": ("HEUR_MODE_", {"FALLBACK": 2, "A": 3}),
    "NAN_PROPOGATION": ("", {"PROPAGATE_NAN": 1}),
    "NUMERICAL_NOTE": ("NUMERICAL_NOTE_", {
        "TENSOR_CORE": 0, "DOWN_CONVERT_INPUTS": 1, "REDUCED_PRECISION_REDUCTION": 2, "FFT": 3, "WINOGRAD": 5,
    }),
    "POINTWISE_MODE": ("POINTWISE_", {
        "ADD": 0, "MUL": 1, "DIV": 6, "SUB": 9, "ABS": 10, "EXP": 13, "LOG": 15,
        "NEG": 16, "RELU_FWD": 100, "TANH_FWD": 101,
        "SIGMOID_FWD": 102, "GELU_FWD": 104, "SWISH_FWD": 106, "GELU_APPROX_TANH_FWD": 107, "CMP_GE": 303,
        "GEN_INDEX": 501, "BINARY_SELECT": 601,
    }),
    "REDUCTION_OPERATOR_TYPE": ("REDUCE_TENSOR_", {"ADD": 0, "MAX": 3}),
    "RESAMPLE_MODE": ("RESAMPLE_", {"AVGPOOL_INCLUDE_PADDING": 2, "MAXPOOL": 3, "AVGPOOL_EXCLUDE_PADDING": 4}),
    "PADDING_MODE": ("", {"ZERO_PAD": 0, "NEG_INF_PAD": 1}),
}  # fmt: skip
"""For each attribute type that is an enumeration: the prefix of its names in the header, and their values."""

TYPES: dict[str, tuple[int, Any]] = {
    "HANDLE": (0, ctypes.c_void_p), "DATA_TYPE": (1, ctypes.c_int), "BOOLEAN": (2, ctypes.c_bool),
    "INT64": (3, ctypes.c_int64), "FLOAT": (4, ctypes.c_float), "DOUBLE": (5, ctypes.c_double),
    "VOID_PTR": (6, ctypes.c_void_p),
    "CONVOLUTION_MODE": (7, ctypes.c_int), "HEUR_MODE": (8, ctypes.c_int), "NAN_PROPOGATION": (10, ctypes.c_int),
    "NUMERICAL_NOTE": (11, ctypes.c_int), "POINTWISE_MODE": (14, ctypes.c_int),
    "BACKEND_DESCRIPTOR": (15, ctypes.c_void_p), "REDUCTION_OPERATOR_TYPE": (18, ctypes.c_int),
    "RESAMPLE_MODE": (21, ctypes.c_int), "PADDING_MODE": (22, ctypes.c_int), "FRACTION": (26, ctypes.c_int64 * 2),
}  # fmt: skip

_LINK = "BACKEND_DESCRIPTOR"

ATTRIBUTES: dict[str, dict[str, tuple[int, str]]] = {
    "POINTWISE": {
        "MODE": (0, "POINTWISE_MODE"), "MATH_PREC": (1, "DATA_TYPE"), "NAN_PROPAGATION": (2, "NAN_PROPOGATION"),
        "AXIS": (9, "INT64"),
    },
    "CONVOLUTION": {
        "COMP_TYPE": (100, "DATA_TYPE"), "CONV_MODE": (101, "CONVOLUTION_MODE"), "DILATIONS": (102, "INT64"),
        "FILTER_STRIDES": (103, "INT64"), "POST_PADDINGS": (104, "INT64"), "PRE_PADDINGS": (105, "INT64"),
        "SPATIAL_DIMS": (106, "INT64"),
    },
    "ENGINEHEUR": {"MODE": (200, "HEUR_MODE"), "OPERATION_GRAPH": (201, _LINK), "RESULTS": (202, _LINK)},
    "ENGINECFG": {"ENGINE": (300, _LINK)},
    "EXECUTION_PLAN": {"HANDLE": (400, "HANDLE"), "ENGINE_CONFIG": (401, _LINK), "WORKSPACE_SIZE": (402, "INT64")},
    "OPERATION_CONVOLUTION_FORWARD": {
        "ALPHA": (700, "FLOAT"), "BETA": (701, "FLOAT"), "CONV_DESC": (702, _LINK), "W": (703, _LINK),
        "X": (704, _LINK), "Y": (705, _LINK),
    },
    "OPERATION_POINTWISE": {
        "PW_DESCRIPTOR": (750, _LINK), "XDESC": (751, _LINK), "BDESC": (752, _LINK), "YDESC": (753, _LINK),
        "TDESC": (758, _LINK),
    },
    "OPERATIONGRAPH": {"HANDLE": (800, "HANDLE"), "OPS": (801, _LINK)},
    "TENSOR": {
        "BYTE_ALIGNMENT": (900, "INT64"), "DATA_TYPE": (901, "DATA_TYPE"), "DIMENSIONS": (902, "INT64"),
        "STRIDES": (903, "INT64"), "UNIQUE_ID": (906, "INT64"), "IS_VIRTUAL": (907, "BOOLEAN"),
        "IS_BY_VALUE": (908, "BOOLEAN"),
    },
    "VARIANT_PACK": {
        "UNIQUE_IDS": (1000, "INT64"), "DATA_POINTERS": (1001, "VOID_PTR"), "WORKSPACE": (1003, "VOID_PTR"),
    },
    "ENGINE": {"GLOBAL_INDEX": (1301, "INT64"), "NUMERICAL_NOTE": (1303, "NUMERICAL_NOTE")},
    "MATMUL": {"COMP_TYPE": (1500, "DATA_TYPE")},
    "OPERATION_MATMUL": {"ADESC": (1520, _LINK), "BDESC": (1521, _LINK), "CDESC": (1522, _LINK), "DESC": (1523, _LINK)},
    "REDUCTION": {"OPERATOR": (1600, "REDUCTION_OPERATOR_TYPE"), "COMP_TYPE": (1601, "DATA_TYPE")},
    "OPERATION_REDUCTION": {"XDESC": (1610, _LINK), "YDESC": (1611, _LINK), "DESC": (1612, _LINK)},
    "RESAMPLE": {
        "MODE": (1700, "RESAMPLE_MODE"), "COMP_TYPE": (1701, "DATA_TYPE"), "SPATIAL_DIMS": (1702, "INT64"),
        "POST_PADDINGS": (1703, "FRACTION"), "PRE_PADDINGS": (1704, "FRACTION"), "STRIDES": (1705, "FRACTION"),
        "WINDOW_DIMS": (1706, "FRACTION"), "NAN_PROPAGATION": (1707, "NAN_PROPOGATION"),
        "PADDING_MODE": (1708, "PADDING_MODE"),
    },
    "OPERATION_RESAMPLE_FWD": {
        "XDESC": (1710, _LINK), "YDESC": (1711, _LINK), "ALPHA": (1713, "DOUBLE"), "BETA": (1714, "DOUBLE"),
        "DESC": (1716, _LINK),
    },
}  # fmt: skip
"""For each descriptor: its attributes' numbers and types."""
