"""On random graphs, we infer the dims, strides and data types that the installed Frontend does."""

import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pytest

from cudnnc.frontends import cudnn

from .programs import STEPS, Program

COMMON = ("add", "mul", "binary_select", "relu", "cmp_gt", "tanh_backward", "matmul", "conv_fprop", "reshape")
NEEDS_MORE = {"slice", "transpose", "rope", "rope_backward", "moe_grouped_matmul_bwd", "block_scale_quantize"}
"""Frontend infers their outputs, and then needs a newer cuDNN, or reordered scales, to build them."""


class Outcome(NamedTuple):
    builder: str
    reached: str
    """`built` if Frontend built the operation graph, `inferred` if only cuDNN refused it, and else `refused`."""
    disagreement: str = ""


def frontend_without_gpu():
    import cudnn as frontend

    class Graph(frontend.pygraph):
        """Always asks its C++ layer, which needs no handle to build an operation graph."""

        def __init__(self, **settings):
            super().__init__(sm_version=90, **settings)

        def _backend_handle_for_lowering(self, settings):
            return 0

        def _python_native_validator(self):
            return None

        def _workspace_cap(self, *_):
            return None

    return frontend, Graph


def progress(frontend, graph):
    errors = (frontend.cudnnGraphNotSupportedError, RuntimeError, ValueError)
    try:
        graph.validate()
    except errors:
        return "refused"
    try:
        graph.build_operation_graph()
    except errors:
        graph._sync_ir_shapes_from_backend()  # until then, its strides are provisional
        return "inferred"
    return "built"


def described(tensor):
    return list(tensor.get_dim()), list(tensor.get_stride()), tensor.get_data_type().name


def compare(builder, seed, frontend, graph_class):
    draw = random.Random(f"{builder} {seed}")
    others = [draw.choice(COMMON if draw.random() < 0.8 else list(STEPS)) for _ in range(seed % 5)]
    others.insert(draw.randint(0, len(others)), builder)
    program = Program(draw.random(), others)
    theirs, twins = program.replay(frontend, graph_class)
    if (reached := progress(frontend, theirs)) == "refused":
        return Outcome(builder, reached)
    try:
        program.graph.build_operation_graph()
    except (ValueError, cudnn.cudnnGraphNotSupportedError) as error:
        return Outcome(builder, reached, f"{error}\n{program}") if reached == "built" else Outcome(builder, "refused")
    for own, twin in twins.items():
        if described(own) != described(twin):
            return Outcome(builder, reached, f"{own} is {described(own)}, in Frontend {described(twin)}\n{program}")
    return Outcome(builder, reached)


def compare_all():
    installed, sharers = frontend_without_gpu(), Counter(STEPS.values())
    counts = {builder: 10 if sharers[step] > 5 else 50 for builder, step in STEPS.items()}  # pointwise ops are alike
    return [compare(builder, seed, *installed) for builder, count in counts.items() for seed in range(count)]


@pytest.fixture(scope="module")
def outcomes():
    """From a child process, since Frontend crashes on some graphs, and loads a cuDNN of its own choice."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(compare_all).result()


def test_random_graphs_agree(outcomes):
    disagreements = sorted(filter(None, (outcome.disagreement for outcome in outcomes)), key=len)
    assert not disagreements, f"{len(disagreements)} of {len(outcomes)} disagree; the smallest: {disagreements[0]}"

    # Agreement would mean little if Frontend refused most of them.
    reached, by_builder = Counter(o.reached for o in outcomes), Counter(o[:2] for o in outcomes)
    assert reached["refused"] < 0.05 * len(outcomes) and reached["built"] > 0.5 * len(outcomes), reached
    assert [name for name in STEPS if by_builder[name, "built"] + by_builder[name, "inferred"] < 8] == []
    assert {name for name in STEPS if not by_builder[name, "built"]} <= NEEDS_MORE


def test_the_programs_use_every_builder_that_frontend_has_too():
    holders = [base for base in cudnn.pygraph.__mro__ if base.__name__.endswith("Builders")]
    builders = {name for holder in holders for name in vars(holder) if not name.startswith("_")}
    # Frontend has the first two in C++ only, and refuses the others on sm90 before it infers anything.
    assert builders - STEPS.keys() == {"resample", "rng", "sdpa_mxfp8", "sdpa_mxfp8_backward"}


def graph():
    return cudnn.pygraph(io_data_type=cudnn.data_type.HALF)


def test_an_output_does_not_inherit_strides_that_overlap():
    g = graph()
    assert g.neg(g.tensor([4, 8], [0, 1])).set_output(True).get_stride() == [1, 4]


def test_an_output_larger_than_each_operand_gets_the_strides_of_a_virtual_one():
    g = graph()
    column, row = g.tensor([2, 4, 1], [4, 1, 1]), g.tensor([1, 1, 8])
    assert g.mul(column, row).set_output(True).get_stride() == g.mul(column, row).get_stride() == [32, 1, 4]


def test_the_maxima_of_8_bit_attention_are_f32_whatever_the_default():
    g = graph()
    q, scale = g.tensor([1, 2, 16, 64], data_type=cudnn.data_type.FP8_E4M3), g.tensor([1] * 4, None, "float32")
    _, _, *maxima = g.sdpa_fp8(q, q, q, *[scale] * 6, generate_stats=False)
    assert [each.set_output(True).get_data_type() for each in maxima] == [cudnn.data_type.FLOAT] * 2
