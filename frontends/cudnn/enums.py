"""Frontend's enumerations, with its names and its integers. They only ever grow."""

from enum import Enum


class _Numbered(Enum):
    """Converts to its integer, but equals neither that nor a member of another enumeration."""

    def __index__(self) -> int:
        return self.value


class data_type(_Numbered):
    NOT_SET, FLOAT, DOUBLE, HALF, INT8, INT32, INT8x4, UINT8, UINT8x4, INT8x32, BFLOAT16, INT64 = range(12)
    BOOLEAN, BYTE_BOOLEAN, FP8_E4M3, FP8_E5M2, FAST_FLOAT_FOR_FP8, FP8_E8M0, FP8_E5M3, FP4_E2M1, INT4 = range(12, 21)
    UINT32 = 23


class tensor_reordering(_Numbered):
    NONE, INT8x32, F16x16, F8_128x4 = range(4)


class scalar_type(_Numbered):
    RUNTIME_PARAM, COMPILE_TIME_CONST = range(2)


class heur_mode(_Numbered):
    A, B, FALLBACK, OPENSOURCE = range(4)


class build_plan_policy(_Numbered):
    HEURISTICS_CHOICE, ALL = range(2)


class cuda_graph_retention(_Numbered):
    PER_GRAPH, NONE = range(2)


class convolution_mode(_Numbered):
    CONVOLUTION, CROSS_CORRELATION = range(1, 3)


class norm_forward_phase(_Numbered):
    NOT_SET, INFERENCE, TRAINING = range(3)


class reduction_mode(_Numbered):
    NOT_SET, ADD, MUL, MIN, MAX, AMAX, AVG, NORM1, NORM2, MUL_NO_ZEROS = range(10)


class reshape_mode(_Numbered):
    VIEW_ONLY, LOGICAL = range(1, 3)


class moe_grouped_matmul_mode(_Numbered):
    NONE, GATHER, SCATTER, COMBINE = range(1, 5)


class diagonal_alignment(_Numbered):
    TOP_LEFT, BOTTOM_RIGHT = range(2)


class attention_implementation(_Numbered):
    AUTO, COMPOSITE, UNIFIED = range(3)


class resample_mode(_Numbered):
    AVGPOOL_EXCLUDE_PADDING, AVGPOOL_INCLUDE_PADDING, BILINEAR, NEAREST, MAXPOOL = range(1, 6)


class padding_mode(_Numbered):
    EDGE_VAL_PAD, NEG_INF_PAD, ZERO_PAD = range(1, 4)


class rng_distribution(_Numbered):
    BERNOULLI, UNIFORM, NORMAL = range(1, 4)


class numerical_note(_Numbered):
    TENSOR_CORE, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, NONDETERMINISTIC, WINOGRAD = range(1, 7)
    WINOGRAD_TILE_4x4, WINOGRAD_TILE_6x6, WINOGRAD_TILE_13x13, STRICT_NAN_PROP, FULL_PRECISION_MATH = range(7, 12)
    BATCH_INVARIANT = 1000


class behavior_note(_Numbered):
    RUNTIME_COMPILATION, REQUIRES_FILTER_INT8x32_REORDER, REQUIRES_BIAS_INT8x32_REORDER = range(1, 4)
    SUPPORTS_CUDA_GRAPH_NATIVE_API, CUBLASLT_DEPENDENCY = range(4, 6)
    SUPPORTS_SDPA_STATS_STRIDE_OVERRIDE = 1000


FRONTEND_KNOB_TYPE_BASE = 1000
"""Knobs from here up never reach cuDNN."""


class knob_type(_Numbered):
    NOT_SET, SWIZZLE, TILE_SIZE, EDGE, MULTIPLY, SPLIT_K_BUF, TILEK, STAGES, REDUCTION_MODE, SPLIT_K_SLC = range(10)
    IDX_MODE, SPECFILT, KERNEL_CFG, WORKSPACE, TILE_CGA_M, TILE_CGA_N, BLOCK_SIZE, OCCUPANCY = range(10, 18)
    ARRAY_SIZE_PER_THREAD, SPLIT_COLS, TILE_ROWS, TILE_COLS, LOAD_SIZE, CTA_COUNT, STREAM_K = range(18, 25)
    SPLIT_P_SLC, TILE_M, TILE_N, WARP_SPEC_CFG, SWAP_AB, INPUT_TMA_ENABLE, OUTPUT_TMA_ENABLE = range(25, 32)
    TILE_CGA, FULL_PRECISION_MATH, SPLIT_K, USE_TEX, KBLOCK, LDGA, LDGB, CHUNK_K, SPLIT_H, WINO_TILE = range(32, 42)
    CTA_SPLIT_K_MODE, SLICED, SPLIT_RS, SINGLEBUFFER, LDGC, NUM_C_PER_BLOCK = range(42, 48)
    SCHED_POLICY, PACK_GQA, SPLIT_KV, PIPELINE_ARCH, MMA_TILE_M, MMA_TILE_N, MMA_TILE_K, CTA_GROUP = range(1000, 1008)
    WARPS_M, WARPS_N, CLUSTER_K_REDUCE, KV_CHUNK_SPLIT, SPLIT_KV_RUNTIME = range(1008, 1013)
    # Ours start at 2000, which leaves Frontend room to grow.
    PINGPONG, SLABS, LANES, ROW_THREADS, UNROLL, RESIDENT, ACROSS, PAIRED = range(2000, 2008)
    ROW_LANES, STAGED = range(2008, 2010)


def is_frontend_knob_type(knob: knob_type) -> bool:
    return int(knob) >= FRONTEND_KNOB_TYPE_BASE
