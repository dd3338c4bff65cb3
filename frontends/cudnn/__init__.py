"""Stands in for cuDNN Frontend's Python graph API: `from cudnnc.frontends import cudnn`."""

from .decorators import graph, graph_cache, jit
from .description import Tensor
from .enums import (
    FRONTEND_KNOB_TYPE_BASE,
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    cuda_graph_retention,
    data_type,
    diagonal_alignment,
    heur_mode,
    is_frontend_knob_type,
    knob_type,
    moe_grouped_matmul_mode,
    norm_forward_phase,
    numerical_note,
    padding_mode,
    reduction_mode,
    resample_mode,
    reshape_mode,
    rng_distribution,
    scalar_type,
    tensor_reordering,
)
from .errors import cudnnGraphNotSupportedError
from .handles import (
    Handle,
    backend_version,
    backend_version_string,
    create_device_properties,
    create_handle,
    create_kernel_cache,
    destroy_handle,
    get_last_error_string,
    get_stream,
    set_stream,
)
from .knobs import knob
from .pygraph import pygraph
from .wrapper import Graph

__version__ = "1.35.1"
"""The version of Frontend whose interface this is, since programs gate on it."""

tensor = Tensor

__all__ = [
    "FRONTEND_KNOB_TYPE_BASE", "Graph", "Handle", "Tensor", "attention_implementation", "backend_version",
    "backend_version_string", "behavior_note", "build_plan_policy", "convolution_mode", "create_device_properties",
    "create_handle", "create_kernel_cache", "cuda_graph_retention", "cudnnGraphNotSupportedError", "data_type",
    "destroy_handle", "diagonal_alignment", "get_last_error_string", "get_stream", "graph", "graph_cache",
    "heur_mode", "is_frontend_knob_type", "jit", "knob", "knob_type", "moe_grouped_matmul_mode", "norm_forward_phase",
    "numerical_note", "padding_mode", "pygraph", "reduction_mode", "resample_mode", "reshape_mode",
    "rng_distribution", "scalar_type", "set_stream", "tensor", "tensor_reordering",
]  # fmt: skip
