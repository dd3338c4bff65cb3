"""The life cycle: the list of plans, its filters and records, and serialized plans."""

import pytest
import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn
from cudnnc.frontends.cudnn.knobs import SPLIT
from cudnnc.passes.engines import backend
from cudnnc.passes.engines.knobs import ENGINE_IDS

from .harness import DEVICE, Case, assert_close, poisoned

KNOB = cudnn.knob_type
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="cuDNN lists its engines only on a GPU")


class Example(Case):
    def run(self, graph=None, index=None):
        graph, result = graph or self.graph, poisoned(self.output)
        size = graph.get_workspace_size() if index is None else graph.get_workspace_size_plan_at_index(index)
        pack, workspace = self.feeds | {self.output: result}, torch.empty(size, dtype=torch.uint8, device=DEVICE)
        graph.execute(pack, workspace) if index is None else graph.execute_plan_at_index(pack, workspace, index)
        self.keep_kernels(graph if index is None else graph.build_plan_at_index(index))
        assert_close({"the plan": [result.cpu()]}, self.expected, ulps=8)

    def names(self):
        return [self.graph.get_plan_name_at_index(index) for index in range(self.graph.get_execution_plan_count())]

    def draw(self, *shape, order=None):
        data = torch.empty_permuted(shape, order or tuple(range(len(shape)))).normal_(0, 0.25).half()
        return self.input(data), data.double()


def linear(**more):
    case = Example(**more)
    (a, x), (b, w) = case.draw(1, 96, 64), case.draw(1, 64, 128)
    case.output, case.expected = case.graph.relu(case.graph.matmul(a, b)).set_output(True), (x @ w).relu()
    return case


def gated(shares_rows=False):
    case = Example()
    g, (a, x), (b, w), (c, v) = case.graph, case.draw(1, 96, 64), case.draw(1, 64, 128), case.draw(1, 64, 128)
    d, y = (a, x) if shares_rows else case.draw(1, 96, 64)
    case.output, case.expected = (
        g.mul(g.swish(g.matmul(a, b)), g.matmul(d, c)).set_output(True),
        F.silu(x @ w) * (y @ v),
    )
    return case


def convolutions(count=1, **more):
    case = Example(**more)
    case.output, case.expected = case.draw(2, 16, 8, 8, order=(0, 2, 3, 1))
    for _ in range(count):
        weights, w = case.draw(16, 16, 3, 3, order=(0, 2, 3, 1))
        image = case.output.set_data_type(torch.float16)
        case.output = case.graph.relu(case.graph.conv_fprop(image, weights, padding=[1, 1]))
        case.expected = F.conv2d(case.expected.half().double(), w, padding=1).relu()
    case.output.set_output(True)
    return case


def attention(**more):
    case = Example(**more)
    operands, data = zip(*(case.draw(2, 4, 150, 64) for _ in range(3)), strict=True)
    o, _ = case.graph.sdpa(*operands, attn_scale=0.125, use_causal_mask=True)
    case.output, case.expected = o.set_output(True), F.scaled_dot_product_attention(*data, is_causal=True)
    return case


EXAMPLES = {"linear": linear, "gated": gated, "convolution": convolutions, "two_convolutions": lambda: convolutions(2)}
EXAMPLES["attention"] = attention


def test_our_kernel_leads_for_a_matmul_and_cudnn_for_a_convolution():
    for case, first in ((linear(), "cudnnc_gemm.matmul_relu"), (convolutions(), "eng")):
        case.graph.create_execution_plans()
        assert case.names()[0].startswith(first)
        assert {name[:3] for name in case.names()} == {"eng", "cud"}
        case.run()


@pytest.mark.parametrize(("seconds", "first"), [(1.0, "cudnnc_attention.sdpa"), (0.0, "eng")])
def test_attention_is_on_both_engines_and_the_faster_leads(seconds, first, monkeypatch):
    monkeypatch.setattr(backend, "cudnn_seconds", lambda *_: seconds)
    (case := attention()).graph.create_execution_plans()
    assert case.names()[0].startswith(first)
    assert sorted(name for name in case.names() if name[:3] != "eng") == ["cudnnc_attention.sdpa", "cudnnc_cudnn.sdpa"]
    case.run()


def test_knobs_reach_our_attention():
    case, knobs = attention(), {KNOB.TILE_N: 64, KNOB.SPLIT_KV: 2, KNOB.STAGES: 3}
    assert knobs.keys() <= {knob.type for knob in case.graph.get_knobs_for_engine(ENGINE_IDS["attention"])}
    case.graph.create_execution_plan(ENGINE_IDS["attention"], knobs)
    assert case.graph.explain().dispatches[0].knobs.items() >= {"tile_n": 64, "splits": 2, "stages": 3}.items()
    case.run()
    for wrong, message in (({KNOB.TILE_N: 33}, "multiple of 16"), ({KNOB.PACK_GQA: 3}, "divides the heads")):
        with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=message):
            case.graph.create_execution_plan(ENGINE_IDS["attention"], wrong)


@pytest.mark.toolchain
def test_a_plan_with_our_attention_is_serialized():
    case = attention()
    case.graph.create_execution_plan(ENGINE_IDS["attention"], {}).build_plans()
    (loaded := cudnn.pygraph()).deserialize(case.graph.serialize())
    assert loaded.get_engine_and_knobs_at_index(0) == case.graph.get_engine_and_knobs_at_index(0)
    case.run(loaded)


@pytest.mark.parametrize(("shares_rows", "kernels"), [(False, 2), (True, 1)])
def test_two_products_are_one_kernel_if_they_share_their_rows(shares_rows, kernels):
    case = gated(shares_rows)
    assert [(each.engine, each.template) for each in case.graph.explain().dispatches] == [("cutedsl", "gemm")] * kernels
    case.run()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_record_replays_its_plan(name):
    case = EXAMPLES[name]()
    case.graph.create_execution_plans()
    for index in {
        each[:10] if each[:3] != "eng" else "": n for n, each in reversed(list(enumerate(case.names())))
    }.values():
        try:
            case.run(index=index)
        except cudnn.cudnnGraphNotSupportedError:
            assert case.names()[index].startswith("eng")
            continue
        record, again = case.graph.get_engine_and_knobs_at_index(index), EXAMPLES[name]()
        again.graph.create_execution_plan(*record).check_support()
        again.run()
        assert again.names() == [case.names()[index]]
        assert again.graph.get_engine_and_knobs_at_index(0) == record


def test_a_split_graph_has_a_record_for_each_dispatch():
    case = gated()
    case.graph.create_execution_plans()
    engine, records = case.graph.get_engine_and_knobs_at_index(0)
    assert (engine, [own for own, _ in records]) == (SPLIT, [ENGINE_IDS["gemm"]] * 2)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="splits into dispatches for gemm, gemm"):
        case.graph.create_execution_plan(SPLIT, records[:1])


def test_knobs_reach_our_template():
    case, knobs = linear(), {KNOB.TILE_M: 128, KNOB.TILE_N: 64, KNOB.PINGPONG: 0, KNOB.STAGES: 3}
    assert knobs.keys() <= {knob.type for knob in case.graph.get_knobs_for_engine(ENGINE_IDS["gemm"])}
    case.graph.create_execution_plan(ENGINE_IDS["gemm"], knobs)
    assert case.graph.explain().dispatches[0].knobs.items() >= {"tile_m": 128, "tile_n": 64, "stages": 3}.items()
    case.run()
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="multiples of 16"):
        case.graph.create_execution_plan(ENGINE_IDS["gemm"], {KNOB.TILE_N: 33})


def test_another_template_can_be_asked_for():
    case = linear()
    case.graph.create_execution_plan(ENGINE_IDS["matmul"], {})
    case.run()
    assert case.names() == ["cudnnc_matmul.matmul_relu"]


@pytest.mark.parametrize("knob", [KNOB.SPLIT_KV, KNOB.PINGPONG])
def test_knobs_from_1000_up_never_reach_cudnn(knob):
    with pytest.raises(ValueError, match=f"has no knob {knob.name}"):
        linear().graph.create_execution_plan(0, {knob: 1})


@needs_gpu
def test_cudnn_lists_engines_and_knobs():
    case = convolutions()
    case.graph.create_execution_plans([cudnn.heur_mode.B])
    engine, knobs = case.graph.get_engine_and_knobs_at_index(0)
    assert engine < case.graph.get_engine_count()
    assert knobs.keys() <= {knob.type for knob in case.graph.get_knobs_for_engine(engine)}


def test_filters_move_on_to_the_next_plan():
    case = linear()
    case.graph.deselect_engines(["gemm"]).build()
    assert case.graph.explain().dispatches[0].engine == "cudnn"
    case.run()
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="ruled out by its name"):
        case.graph.build_plan_at_index(0)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="no plan can run"):
        case.graph.deselect_engines(["eng", "cudnnc"]).check_support()


def test_notes_filter_our_plans_too():
    case, note = linear(), cudnn.numerical_note.TENSOR_CORE
    case.graph.create_execution_plans()
    assert case.graph.get_numerical_notes_for_plan_at_index(0) == [note]
    assert cudnn.behavior_note.RUNTIME_COMPILATION in case.graph.get_behavior_notes_for_plan_at_index(0)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="TENSOR_CORE"):
        case.graph.deselect_numeric_notes([note]).build_plan_at_index(0)


def test_true_f32_is_one_filter_away():
    case, x, w = Example(cudnn.data_type.FLOAT), torch.randn(1, 64, 512), torch.randn(1, 512, 64)
    case.output = case.graph.matmul(case.input(x), case.input(w)).set_output(True)
    case.graph.deselect_numeric_notes([cudnn.numerical_note.TENSOR_CORE]).build()
    case.graph.execute(
        case.feeds | {case.output: (result := poisoned(case.output))}, torch.empty(1 << 25, device=DEVICE)
    )
    case.keep_kernels(case.graph)
    assert_close({"the plan": [result.cpu()]}, x.double() @ w.double(), ulps=32)


def test_a_limit_on_the_workspace():
    case = gated()
    case.graph.create_execution_plans()
    assert case.graph.get_workspace_size_plan_at_index(0) > 0
    case.keep_kernels(case.graph)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="workspace above 0"):
        case.graph.deselect_workspace_greater_than(0).build_plan_at_index(0)


def test_the_graph_is_frozen_once_planned():
    case = linear()
    case.graph.validate()
    case.output.set_uid(77).set_stride([96 * 128, 1, 96])
    case.graph.create_execution_plans()
    case.run()
    for change in (
        lambda: case.output.set_dim([1]),
        lambda: case.graph.relu(case.output),
        case.graph.create_execution_plans,
    ):
        with pytest.raises(RuntimeError):
            change()


def test_keys_tell_graphs_apart():
    assert linear().graph.key() == linear().graph.key() != gated().graph.key()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_serialized_plan_runs_in_another_graph(name, options):
    case, restored = EXAMPLES[name](), cudnn.pygraph()
    case.graph.build()
    data = case.graph.serialize(include_kernels=options["build"])
    restored.deserialize(cudnn.create_handle(), data)
    case.run(restored)
    assert restored.get_plan_name_at_index(0) == case.names()[0]
    assert restored.get_engine_and_knobs_at_index(0) == case.graph.get_engine_and_knobs_at_index(0)
    assert restored.serialize(include_kernels=options["build"]) == data


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: b"CUDNN_FE_PYPLAN\0", lambda data: b""])
def test_a_damaged_plan_is_refused(damage):
    data = linear().graph.serialize(as_bytes=True, include_kernels=False)
    with pytest.raises(RuntimeError, match="damaged, or is no cudnnc plan"):
        cudnn.pygraph().deserialize(damage(data))


@pytest.mark.parametrize("sm_version", [80, 100, 120])
def test_support_is_checked_for_another_gpu(sm_version):
    graph = linear(sm_version=sm_version).graph
    graph.create_execution_plans()
    graph.check_support()
    assert graph.explain().target == f"sm{sm_version}"


@needs_gpu
def test_device_properties_stand_for_their_gpu():
    saved = cudnn.create_device_properties(0).serialize()
    properties = cudnn.create_device_properties(saved)
    assert divmod(properties.sm_version, 10) == torch.cuda.get_device_capability()
    convolutions(device_property=properties).run()


@needs_gpu
def test_a_kernel_cache_is_saved_and_restored():
    cache, restored = cudnn.create_kernel_cache(), cudnn.create_kernel_cache()
    for own in (cache, restored):
        case = linear(kernel_cache=own)
        case.graph.deselect_engines(["cudnnc"])
        case.run()
        if own is cache:
            restored.deserialize(cache.serialize())
    assert len(restored.serialize()) > 2
    with pytest.raises(RuntimeError, match="in use"):
        restored.deserialize(cache.serialize())


@pytest.mark.parametrize("make", [linear, convolutions])
def test_a_share_of_the_sms(make):
    make(sm_count=16).run()


def test_tensors_are_found_by_role_name_and_uid():
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.HALF)
    x = graph.tensor([1, 8, 8], name="x", uid=7)
    y = graph.neg(graph.relu(x)).set_output(True)
    assert (graph.get_inputs(), graph.get_outputs()) == ([x], [y])
    assert [graph.find_tensor(key) for key in ("x", 7, y.get_name(), "z")] == [x, x, y, None]
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="cannot be overridden"):
        graph.get_workspace_size(None, [7], [[1, 4, 8]], [[32, 8, 1]])


@pytest.mark.parametrize(("count", "is_offered"), [(10, True), (11, False)])
def test_cudnn_is_not_asked_about_a_graph_that_would_stall_it(count, is_offered):
    graph = cudnn.pygraph(io_data_type=cudnn.data_type.FLOAT, sm_version=80, cudnn_version="9.18.0")
    for _ in range(count):
        graph.exp(graph.tensor([1, 8, 8])).set_output(True)
    graph.create_execution_plans()
    assert ("eng" in map(graph.get_plan_name_at_index, range(graph.get_execution_plan_count()))) == is_offered
