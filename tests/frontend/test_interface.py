"""What programs and stored plans rely on: the places of parameters, and the integers of enums, knobs and engines.

The lists here may grow at their ends. Any other change breaks callers.
"""

import inspect
import re
import subprocess
import sys
from enum import EnumType

import cudnn as frontend
import pytest

from cudnnc.dialects.errors import InvalidError
from cudnnc.frontends import cudnn
from cudnnc.frontends.cudnn import enums, knobs
from cudnnc.passes.engines.knobs import CUDNN_CHOOSES, ENGINE_IDS, TEMPLATE_KNOBS

PARAMETERS = """
__init__: name io_data_type intermediate_data_type compute_data_type handle sm_count sm_version kernel_cache
    device_property is_dynamic_shape_enabled is_override_shape_enabled cuda_graph_retention
abs ceil cos elu erf exp floor gelu gelu_approx_tanh identity log logical_not neg reciprocal rsqrt sigmoid sin
    softplus sqrt tan tanh: input compute_data_type name
adalayernorm: input scale bias epsilon norm_forward_phase
adalayernorm_backward: grad input scale mean inv_variance
add add_square div logical_and logical_or mul sub: a b compute_data_type name
batchnorm: input scale bias in_running_mean in_running_var epsilon momentum peer_stats
batchnorm_backward: grad input scale mean inv_variance peer_stats
batchnorm_inference: input mean inv_variance scale bias
bias: input bias compute_data_type name
binary_select: input0 input1 mask compute_data_type name
block_scale_dequantize: input descale block_size is_negative_scale
block_scale_quantize: input group_offset block_size axis transpose
build create_execution_plans: heuristics
build_operation_graph check_support get_behavior_notes get_engine_count get_execution_plan_count key serialize
    validate:
build_plan_at_index explain get_behavior_notes_for_plan_at_index get_engine_and_knobs_at_index
    get_numerical_notes_for_plan_at_index get_plan_name_at_index select_plan: index
build_plans: policy
cmp_eq cmp_ge cmp_gt cmp_le cmp_lt cmp_neq: input comparison compute_data_type name
concatenate: axis in_place_index
conv_dgrad: loss filter padding pre_padding post_padding stride dilation convolution_mode
conv_fprop: image weight padding pre_padding post_padding stride dilation convolution_mode
conv_wgrad: image loss padding pre_padding post_padding stride dilation convolution_mode
create_execution_plan: engine_id knobs
deselect_behavior_notes deselect_numeric_notes select_behavior_notes select_numeric_notes: notes
deselect_engines: engine_names
deselect_workspace_greater_than: workspace_limit
deserialize: handle data enforce_precompiled run_warmup
elu_backward gelu_approx_tanh_backward gelu_backward sigmoid_backward softplus_backward tanh_backward: loss input
    compute_data_type name
execute: tensor_dict workspace handle override_uids override_shapes override_strides tensor_uids
execute_plan_at_index: tensor_dict workspace index handle override_uids override_shapes override_strides
find_tensor: name_or_uid
gen_index: input axis name compute_data_type
genstats: input
get_knobs_for_engine: engine_id
get_inputs get_outputs:
get_workspace_size: handle override_uids override_shapes override_strides
get_workspace_size_plan_at_index: index handle override_uids override_shapes override_strides
instancenorm layernorm rmsnorm: input scale bias epsilon norm_forward_phase adaptive
instancenorm_backward layernorm_backward: grad input scale mean inv_variance adaptive
leaky_relu: input negative_slope name compute_data_type
leaky_relu_backward: loss input negative_slope name compute_data_type
matmul: A B compute_data_type padding name
max min mod pow: input0 input1 compute_data_type name
moe_grouped_matmul: token weight first_token_offset token_index token_ks mode top_k
moe_grouped_matmul_bwd: doutput token first_token_offset
populate_cuda_graph update_cuda_graph: handle variant_pack workspace cuda_graph
reduction: input group_offset mode
relu: input negative_slope lower_clip upper_clip name compute_data_type
relu_backward: loss input negative_slope lower_clip upper_clip name compute_data_type
resample: input mode window stride pre_padding post_padding padding_mode
reshape: input reshape_mode
rmsnorm_backward: grad input scale inv_variance has_dbias adaptive
rng: seed offset dim distribution bernoulli_probability
rope: input freqs output_scale rope_dim
rope_backward: dY freqs output_scale rope_dim
scale: input scale compute_data_type name
sdpa: q k v is_inference attn_scale bias block_mask use_alibi_mask use_padding_mask seq_len_q seq_len_kv
    use_causal_mask use_causal_mask_bottom_right sliding_window_length diagonal_alignment diagonal_band_left_bound
    diagonal_band_right_bound dropout rng_dump paged_attention_k_table paged_attention_v_table
    paged_attention_max_seq_len_kv max_total_seq_len_q max_total_seq_len_kv compute_data_type name score_mod
    generate_stats implementation score_max score_sum_exp sink_token unfuse_fma cu_seq_len_q cu_seq_len_kv
    stats_use_log2 softmax_precision
sdpa_backward: q k v o dO stats attn_scale bias dBias use_alibi_mask use_padding_mask seq_len_q seq_len_kv
    max_total_seq_len_q max_total_seq_len_kv use_causal_mask use_causal_mask_bottom_right sliding_window_length
    diagonal_alignment diagonal_band_left_bound diagonal_band_right_bound dropout rng_dump use_deterministic_algorithm
    compute_data_type name score_mod score_mod_bprop sink_token dSink_token softmax_precision
sdpa_fp8: q k v descale_q descale_k descale_v descale_s scale_s scale_o is_inference attn_scale bias use_alibi_mask
    use_padding_mask seq_len_q seq_len_kv use_causal_mask use_causal_mask_bottom_right sliding_window
    diagonal_alignment left_bound right_bound dropout rng_dump paged_attention_k_table paged_attention_v_table
    paged_attention_max_seq_len_kv max_total_seq_len_q max_total_seq_len_kv compute_data_type name fn generate_stats
    score_max score_sum_exp sink_token unfuse_fma implementation cu_seq_len_q cu_seq_len_kv stats_use_log2
    softmax_precision
sdpa_fp8_backward: q k v o dO stats descale_q descale_k descale_v descale_o descale_dO descale_s descale_dP scale_s
    scale_dQ scale_dK scale_dV scale_dP attn_scale use_padding_mask seq_len_q seq_len_kv use_causal_mask
    use_causal_mask_bottom_right diagonal_alignment left_bound right_bound use_deterministic_algorithm dropout
    compute_data_type name sink_token dSink_token max_total_seq_len_q max_total_seq_len_kv softmax_precision
sdpa_mxfp8: q k v descale_q descale_k descale_v attn_scale use_causal_mask use_causal_mask_bottom_right
    diagonal_alignment diagonal_band_left_bound diagonal_band_right_bound compute_data_type name generate_stats
    sink_token unfuse_fma implementation use_padding_mask seq_len_q seq_len_kv max_total_seq_len_q
    max_total_seq_len_kv cu_seq_len_q cu_seq_len_kv paged_attention_k_table paged_attention_v_table
    paged_attention_max_seq_len_kv softmax_precision
sdpa_mxfp8_backward: q q_T k k_T v o_f16 dO_f16 dO dO_T stats descale_q descale_q_T descale_k descale_k_T descale_v
    descale_dO descale_dO_T attn_scale use_padding_mask seq_len_q seq_len_kv use_causal_mask
    use_causal_mask_bottom_right diagonal_alignment left_bound right_bound use_deterministic_algorithm dropout
    compute_data_type name sink_token dSink_token max_total_seq_len_q max_total_seq_len_kv softmax_precision
slice: input slices
swish: input swish_beta name compute_data_type
swish_backward: loss input swish_beta name compute_data_type
tensor: dim stride data_type is_virtual is_pass_by_value ragged_offset reordering_type name uid
    ragged_offset_multiplier alignment_value
tensor_like: template name is_virtual
tensor_scalar: value scalar_type name
transpose: input permutation
"""
ENUMS = """
data_type: NOT_SET=0 FLOAT=1 DOUBLE=2 HALF=3 INT8=4 INT32=5 INT8x4=6 UINT8=7 UINT8x4=8 INT8x32=9 BFLOAT16=10 INT64=11
    BOOLEAN=12 BYTE_BOOLEAN=13 FP8_E4M3=14 FP8_E5M2=15 FAST_FLOAT_FOR_FP8=16 FP8_E8M0=17 FP8_E5M3=18 FP4_E2M1=19
    INT4=20 UINT32=23
tensor_reordering: NONE=0 INT8x32=1 F16x16=2 F8_128x4=3
scalar_type: RUNTIME_PARAM=0 COMPILE_TIME_CONST=1
heur_mode: A=0 B=1 FALLBACK=2 OPENSOURCE=3
build_plan_policy: HEURISTICS_CHOICE=0 ALL=1
cuda_graph_retention: PER_GRAPH=0 NONE=1
convolution_mode: CONVOLUTION=1 CROSS_CORRELATION=2
norm_forward_phase: NOT_SET=0 INFERENCE=1 TRAINING=2
reduction_mode: NOT_SET=0 ADD=1 MUL=2 MIN=3 MAX=4 AMAX=5 AVG=6 NORM1=7 NORM2=8 MUL_NO_ZEROS=9
reshape_mode: VIEW_ONLY=1 LOGICAL=2
moe_grouped_matmul_mode: NONE=1 GATHER=2 SCATTER=3 COMBINE=4
diagonal_alignment: TOP_LEFT=0 BOTTOM_RIGHT=1
attention_implementation: AUTO=0 COMPOSITE=1 UNIFIED=2
resample_mode: AVGPOOL_EXCLUDE_PADDING=1 AVGPOOL_INCLUDE_PADDING=2 BILINEAR=3 NEAREST=4 MAXPOOL=5
padding_mode: EDGE_VAL_PAD=1 NEG_INF_PAD=2 ZERO_PAD=3
rng_distribution: BERNOULLI=1 UNIFORM=2 NORMAL=3
numerical_note: TENSOR_CORE=1 DOWN_CONVERT_INPUTS=2 REDUCED_PRECISION_REDUCTION=3 FFT=4 NONDETERMINISTIC=5 WINOGRAD=6
    WINOGRAD_TILE_4x4=7 WINOGRAD_TILE_6x6=8 WINOGRAD_TILE_13x13=9 STRICT_NAN_PROP=10 FULL_PRECISION_MATH=11
    BATCH_INVARIANT=1000
behavior_note: RUNTIME_COMPILATION=1 REQUIRES_FILTER_INT8x32_REORDER=2 REQUIRES_BIAS_INT8x32_REORDER=3
    SUPPORTS_CUDA_GRAPH_NATIVE_API=4 CUBLASLT_DEPENDENCY=5 SUPPORTS_SDPA_STATS_STRIDE_OVERRIDE=1000
knob_type: NOT_SET=0 SWIZZLE=1 TILE_SIZE=2 EDGE=3 MULTIPLY=4 SPLIT_K_BUF=5 TILEK=6 STAGES=7 REDUCTION_MODE=8
    SPLIT_K_SLC=9 IDX_MODE=10 SPECFILT=11 KERNEL_CFG=12 WORKSPACE=13 TILE_CGA_M=14 TILE_CGA_N=15 BLOCK_SIZE=16
    OCCUPANCY=17 ARRAY_SIZE_PER_THREAD=18 SPLIT_COLS=19 TILE_ROWS=20 TILE_COLS=21 LOAD_SIZE=22 CTA_COUNT=23
    STREAM_K=24 SPLIT_P_SLC=25 TILE_M=26 TILE_N=27 WARP_SPEC_CFG=28 SWAP_AB=29 INPUT_TMA_ENABLE=30
    OUTPUT_TMA_ENABLE=31 TILE_CGA=32 FULL_PRECISION_MATH=33 SPLIT_K=34 USE_TEX=35 KBLOCK=36 LDGA=37 LDGB=38 CHUNK_K=39
    SPLIT_H=40 WINO_TILE=41 CTA_SPLIT_K_MODE=42 SLICED=43 SPLIT_RS=44 SINGLEBUFFER=45 LDGC=46 NUM_C_PER_BLOCK=47
    SCHED_POLICY=1000 PACK_GQA=1001 SPLIT_KV=1002 PIPELINE_ARCH=1003 MMA_TILE_M=1004 MMA_TILE_N=1005 MMA_TILE_K=1006
    CTA_GROUP=1007 WARPS_M=1008 WARPS_N=1009 CLUSTER_K_REDUCE=1010 KV_CHUNK_SPLIT=1011 SPLIT_KV_RUNTIME=1012
    PINGPONG=2000 SLABS=2001 LANES=2002 ROW_THREADS=2003 UNROLL=2004 RESIDENT=2005 ACROSS=2006 PAIRED=2007
    ROW_LANES=2008 STAGED=2009
"""
TEMPLATE_KNOB_NAMES = """
gemm: tile_m=TILE_M tile_n=TILE_N pingpong=PINGPONG cluster_m=TILE_CGA_M cluster_n=TILE_CGA_N stages=STAGES
    slabs=SLABS group=SWIZZLE tile_k=TILEK paired=PAIRED rows=TILE_ROWS swap=SWAP_AB splits=SPLIT_K_SLC
chain: chunk=TILE_N groups=TILE_ROWS stages=STAGES pingpong=PINGPONG
attention: pack=PACK_GQA groups=TILE_ROWS tile_n=TILE_N stages=STAGES q_stages=SLABS holds_q=RESIDENT pingpong=PINGPONG
    staged=STAGED splits=SPLIT_KV counts=SCHED_POLICY
matmul: tile=TILE_SIZE
loop: threads=BLOCK_SIZE lanes=LANES row_threads=ROW_THREADS unroll=UNROLL resident=RESIDENT across=ACROSS
    row_lanes=ROW_LANES cluster=TILE_CGA_N staged=STAGED
"""
LEFT_OUT = {"ctx", "context"}
"""Last parameters that a method may lack: they serve Frontend's own engines."""
FOREIGN_ENUMS = {"gnn_activation_op", "gnn_agg_op"}
"""Of kernels outside the graph API."""


def entries(text):
    """Each is `names: words`, and goes on in indented lines."""
    pairs = (entry.split(":") for entry in re.split(r"\n(?=\S)", text.strip()))
    return {name: words.split() for names, words in pairs for name in names.split()}


def assignments(text):
    return {name: dict(word.split("=") for word in words) for name, words in entries(text).items()}


def positional(function):
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def methods():
    names = (name for name in dir(cudnn.pygraph) if name == "__init__" or not name.startswith("_"))
    return {name: positional(member) for name in names if callable(member := getattr(cudnn.pygraph, name))}


def own_enums():
    return {name: each for name, each in vars(enums).items() if isinstance(each, EnumType) and len(each)}


def test_parameters_keep_their_places():
    assert methods() == entries(PARAMETERS)


def test_enums_keep_their_names_and_integers():
    found = {
        name: {key: str(int(member)) for key, member in each.__members__.items()} for name, each in own_enums().items()
    }
    assert found == assignments(ENUMS)
    assert all(getattr(cudnn, name) is each for name, each in own_enums().items())


def test_engines_keep_their_ids_and_knobs():
    assert ENGINE_IDS == {"gemm": 30000, "matmul": 30001, "loop": 30002, "chain": 30003, "attention": 30004}
    assert (CUDNN_CHOOSES, knobs.SPLIT) == (-1, 30100)
    found = {name: {key: each.public_name for key, each in own.items()} for name, own in TEMPLATE_KNOBS.items() if own}
    assert found == assignments(TEMPLATE_KNOB_NAMES)


@pytest.mark.parametrize("knob", [knob for knob in cudnn.knob_type if int(knob) >= 1000], ids=lambda knob: knob.name)
def test_knobs_from_1000_up_never_reach_cudnn(knob):
    with pytest.raises(InvalidError, match=f"has no knob {knob.name}"):
        knobs.knobs_by_name(0, {knob: 1})


def test_the_installed_frontend_is_the_one_that_we_stand_in_for():
    assert frontend.__version__ == cudnn.__version__
    assert frontend.FRONTEND_KNOB_TYPE_BASE == cudnn.FRONTEND_KNOB_TYPE_BASE == 1000


def test_frontends_enum_members_have_its_integers():
    theirs = {name: each for name, each in vars(frontend._pybind_module).items() if hasattr(each, "__members__")}
    assert theirs.keys() - own_enums().keys() == FOREIGN_ENUMS
    for name in theirs.keys() - FOREIGN_ENUMS:
        wanted = {key: member.value for key, member in theirs[name].__members__.items()}
        assert wanted.items() <= {member.name: int(member) for member in own_enums()[name]}.items(), name


def frontends_parameters(name):
    """Its generated builders take `*args`, and their order is in tables. That of attention is its C++ layer's."""
    tables = frontend._pygraph
    if name in tables._CAPTURED_OPS:
        signature = getattr(frontend._pybind_module.backend_graph, name).__doc__.splitlines()[0]
        names, by_place = re.findall(r", (\w+): ", signature), tables._CAPTURED_OPS[name]["pos"]
        assert names[: len(by_place)] == list(by_place)
        return names
    if spec := tables._STRUCTURED_OPS.get(name):
        return [*spec["inputs"], *spec.get("attrs", ())]
    return positional(getattr(frontend.pygraph, name)) or list(frontend.pygraph._POINTWISE_TENSOR_ARGS.get(name, ()))


@pytest.mark.parametrize("name", [name for name in methods() if hasattr(frontend.pygraph, name)])
def test_frontends_parameters_have_its_places(name):
    own, theirs = positional(getattr(cudnn.pygraph, name)), frontends_parameters(name)
    assert own[: len(theirs)] == theirs[: len(own)]
    assert set(theirs[len(own) :]) <= LEFT_OUT


def test_every_builder_with_a_backend_form_is_here():
    tables = frontend._pygraph._STRUCTURED_OPS | frontend._pygraph._CAPTURED_OPS
    wanted = {name for name, spec in tables.items() if not spec.get("python_only")}
    assert (wanted | frontend.pygraph._POINTWISE_TENSOR_ARGS.keys()) - methods().keys() == set()


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, cutlass=None)  # importing either now fails
from cudnnc.frontends import cudnn

def checked(sm_version):
    types = cudnn.data_type
    graph = cudnn.pygraph("", types.BFLOAT16, types.FLOAT, types.FLOAT, sm_version=sm_version)
    x, weights = graph.tensor([1, 128, 64]), graph.tensor([1, 64, 256])
    y = graph.mul(graph.swish(graph.matmul(x, weights)), graph.matmul(x, weights)).set_output(True)
    q = graph.tensor([2, 4, 128, 64])
    o, _ = graph.sdpa(q, q, q, generate_stats=False, use_causal_mask=True)
    o.set_output(True)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A])
    graph.check_support()
    print(graph.explain().target, y.get_dim(), o.get_stride(), o.get_data_type().name)

checked(80), checked(100)

graph = cudnn.pygraph(io_data_type=cudnn.data_type.FLOAT, sm_version=80)
q, number = graph.tensor([2, 4, 128, 64]), graph.tensor([1] * 4, data_type=cudnn.data_type.INT64)
graph.sdpa(q, q, q, generate_stats=False, dropout=(0.1, number, number))[0].set_output(True)
graph.validate()
try:
    graph.create_execution_plans()
    graph.check_support()
except cudnn.cudnnGraphNotSupportedError as error:
    print(error)
"""


def test_graphs_are_built_and_checked_for_any_gpu_without_torch_and_cutlass():
    ran = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    first, second, refusal = ran.stdout.split("\n", 2)
    assert [first, second] == [f"{arch} [1, 128, 256] [32768, 8192, 64, 1] BFLOAT16" for arch in ("sm80", "sm100")]
    assert "dropout from a seed runs on cuDNN alone" in refusal
