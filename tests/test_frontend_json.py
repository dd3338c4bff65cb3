"""Frontend's JSON and logs: reading, writing, and the tools that take them."""

import copy
import json
import math
import random
import subprocess
import sys

import pytest
import torch

from cudnnc.dialects import text
from cudnnc.dialects.errors import CompileError, InvalidError, UnsupportedError
from cudnnc.frontends import cli, cudnn
from cudnnc.frontends.cudnn import json_format, logs
from cudnnc.frontends.sources import import_json


def tensor(uid, name, spec):
    """`spec` is like "HALF 2 4 8". A leading ? leaves the dims out, and a leading = passes the tensor by value."""
    data_type, *sizes = spec.lstrip("?=").split()
    dim = [] if spec[0] == "?" else [*map(int, sizes)]
    return {
        "uid": uid,
        "name": name,
        "data_type": data_type,
        "dim": dim,
        "stride": [math.prod(dim[axis + 1 :]) for axis in range(len(dim))],
        "is_virtual": False,
        "is_pass_by_value": spec[0] == "=",
        "pass_by_value": {"index": 3, "value": "3E000000"} if spec[0] == "=" else None,
        "reordering_type": "F8_128x4" if data_type == "FP8_E8M0" else "NONE",
    }


def graph(tag, inputs, outputs, **attributes):
    """One node in version 2.0, with tensors that are named after its ports."""
    uids = {port: uid for uid, port in enumerate(inputs | outputs, 1)}
    ports = {side: {port: uids[port] for port in specs} for side, specs in (("inputs", inputs), ("outputs", outputs))}
    return {
        "context": {"io_data_type": None, "intermediate_data_type": "FLOAT", "compute_data_type": "FLOAT"},
        "gid": 1,
        "json_version": "2.0",
        "nodes": [{"tag": tag, "name": "op", **ports, **attributes}],
        "tensors": [tensor(uids[port], port, spec) for port, spec in (inputs | outputs).items()],
    }


def alike(ports, spec):
    return dict.fromkeys(ports.split(), spec)


def first_version(document, numbered=()):
    """Only the tensors in `numbered` have uids."""
    document = copy.deepcopy(document) | {"json_version": "1.0"}
    keys = {each["uid"]: each["uid"] if each["name"] in numbered else each["name"] for each in document["tensors"]}
    document["tensors"] = {
        str(keys[each["uid"]]): each | {"uid_assigned": (has := each["name"] in numbered), "uid": each["uid"] * has}
        for each in document["tensors"]
    }
    for node in document["nodes"]:
        for side in ("inputs", "outputs"):
            node[side] = {port: keys[uid] for port, uid in node[side].items()}
    return document


def changed(document, path, value):
    """A value of ... removes the field."""
    holder = document = copy.deepcopy(document)
    for step in path[:-1]:
        holder = holder[step]
    if value is ...:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


def read(document):
    return json_format.read(json.dumps(document), "g.json")


def ir(document):
    return text.show(import_json(json.dumps(document), "g.json"))


@pytest.fixture
def cudnnc(capsys):
    return lambda *arguments: (cli.main([*map(str, arguments)]), *capsys.readouterr())


ROWS, IMAGE, CHANNELS, ONE = "HALF 2 4 8", "HALF 2 8 4 4", "FLOAT 1 8 1 1", "FLOAT 1 1 1 1"
HEADS, KEYS, STATS = "HALF 1 2 4 8", "HALF 1 2 6 8", "FLOAT 1 2 4 1"
FP8_HEADS, FP8_KEYS = "FP8_E4M3 1 2 4 16", "FP8_E4M3 1 2 6 16"
WINDOW = {"pre_padding": [0, 0], "post_padding": [0, 0], "stride": [1, 1]}
CONVOLUTION = WINDOW | {"dilation": [1, 1], "math_mode": "CROSS_CORRELATION"}
QKV = {"Q": HEADS, "K": KEYS, "V": KEYS}
FP8_QKV = {"Q": FP8_HEADS, "K": FP8_KEYS, "V": FP8_KEYS}


def norms(tag, x, parameters, statistics, statistic_ports="MEAN INV_VARIANCE"):
    epsilon = "=FLOAT" + " 1" * (len(x.split()) - 1)
    inputs = {"X": x, **alike("SCALE BIAS", parameters), "EPSILON": epsilon}
    saved = alike("DY X", x) | {"SCALE": parameters} | alike(statistic_ports, statistics)
    return {
        tag: (inputs, {"Y": f"?{x}", **alike(statistic_ports, f"?{statistics}")}, {"forward_phase": "TRAINING"}),
        f"{tag}_BPROP": (saved, {"DX": f"?{x}", **alike("DSCALE DBIAS", f"?{parameters}")}, {}),
    }


SAVED = alike("DY X", IMAGE) | alike("SCALE MEAN INV_VARIANCE", CHANNELS)
RUNNING = alike("SCALE BIAS PREV_RUNNING_MEAN PREV_RUNNING_VAR", CHANNELS) | alike("EPSILON MOMENTUM", f"={ONE}")
NEXT = alike("MEAN INV_VARIANCE NEXT_RUNNING_MEAN NEXT_RUNNING_VAR", f"?{CHANNELS}")
MX, WIDE, ALONG_D, ALONG_S = "FP8_E4M3 1 1 128 128", "BFLOAT16 1 1 128 128", "FP8_E8M0 1 1 128 4", "FP8_E8M0 1 1 4 128"
TOKENS = {"Token": "HALF 1 6 8", "FirstTokenOffset": "INT32 1 1 1"}
TAGS = {
    "MATMUL": ({"A": ROWS, "B": "HALF 2 8 16"}, {"C": "?HALF 2 4 16"}, {"padding_value": 0.0}),
    "MATMUL_FP8": (
        {"A": "FP8_E4M3 1 4 16", "B": "FP8_E4M3 1 16 16", **alike("Descale_A Descale_B Scale_C", "FLOAT 1 1 1")},
        {"C": "FP8_E4M3 1 4 16", "Amax_C": "FLOAT 1 1 1"},
        {},
    ),
    "POINTWISE": ({"IN_0": ROWS}, {"OUT_0": f"?{ROWS}"}, {"mode": "RELU_FWD", "relu_upper_clip": "3F000000"}),
    "REDUCTION": ({"X": ROWS}, {"Y": "FLOAT 2 4 1"}, {"mode": "ADD", "is_deterministic": False}),
    "CONV_FPROP": ({"X": IMAGE, "W": "HALF 4 8 3 3"}, {"Y": "?HALF 2 4 2 2"}, CONVOLUTION),
    "CONV_DGRAD": ({"DY": "HALF 2 4 2 2", "W": "HALF 4 8 3 3"}, {"DX": IMAGE}, CONVOLUTION),
    "CONV_WGRAD": ({"DY": "HALF 2 4 2 2", "X": IMAGE}, {"DW": "HALF 4 8 3 3"}, CONVOLUTION),
    **norms("LAYER_NORM", ROWS, "FLOAT 1 1 8", "FLOAT 2 4 1"),
    **norms("ADA_LAYER_NORM", ROWS, "FLOAT 2 1 8", "FLOAT 2 4 1"),
    **norms("RMS_NORM", ROWS, "FLOAT 1 1 8", "FLOAT 2 4 1", "INV_VARIANCE"),
    **norms("INSTANCE_NORM", IMAGE, CHANNELS, "FLOAT 2 8 1 1"),
    "BATCHNORM": ({"X": IMAGE} | RUNNING, {"Y": f"?{IMAGE}"} | NEXT, {"peer_stats": []}),
    "BATCHNORM_INFERENCE": ({"X": IMAGE} | alike("MEAN INV_VARIANCE SCALE BIAS", CHANNELS), {"Y": f"?{IMAGE}"}, {}),
    "DBN": (SAVED, {"DX": f"?{IMAGE}"} | alike("DSCALE DBIAS", f"?{CHANNELS}"), {"peer_stats": []}),
    "DBN_WEIGHT": (SAVED, alike("DSCALE DBIAS EQ_BIAS EQ_SCALE_DY EQ_SCALE_X", f"?{CHANNELS}"), {}),
    "BN_FINALIZE": (
        alike("SUM SQ_SUM", CHANNELS) | RUNNING | {"ACCUM_COUNT": "INT64 1 1 1 1"},
        alike("EQ_SCALE EQ_BIAS", f"?{CHANNELS}") | NEXT,
        {},
    ),
    "GENSTATS": ({"X": IMAGE}, alike("SUM SQ_SUM", f"?{CHANNELS}"), {}),
    "RESAMPLE": (
        {"X": IMAGE},
        {"Y": "?HALF 2 8 3 3"},
        WINDOW | {"window": [2, 2], "resample_mode": "MAXPOOL", "padding_mode": "NEG_INF_PAD", "generate_index": False},
    ),
    "RNG": (
        alike("Seed Offset", "INT64 1 1 1 1"),
        {"Y": "?FLOAT 1 2 4 8"},
        {"distribution": "BERNOULLI", "bernoulli_probability": 0.5, "dim": [1, 2, 4, 8], "stride": [], "seed": None},
    ),
    "RESHAPE": ({"X": ROWS}, {"Y": "?HALF 1 8 8"}, {"dim": [1, 8, 8], "stride": [64, 8, 1], "reshape_mode": "LOGICAL"}),
    "SLICE": ({"X": ROWS}, {"Y": "?HALF 2 2 8"}, {"slices": [[0, 2], [1, 3], [0, 8]], "slice_strides": [1]}),
    "TRANSPOSE": ({"X": ROWS}, {"Y": "?HALF 2 8 4"}, {"permutation": [0, 2, 1]}),
    "CONCATENATE": (alike("0 1", ROWS), {"Y": "?HALF 2 8 8"}, {"axis": 1, "in_place_index": None}),
    "ROPE": ({"INPUT": HEADS, "FREQS": "FLOAT 4 1 1 8"}, {"OUTPUT": f"?{HEADS}"}, {"output_scale": "3F800000"}),
    "ROPE_BWD": ({"DY": HEADS, "FREQS": "FLOAT 4 1 1 8"}, {"DX": f"?{HEADS}"}, {"rope_dim": 0}),
    "BLOCK_SCALE_QUANTIZE": (
        {"X": "HALF 1 4 64"},
        {"Y": "?FP8_E4M3 1 4 64", "scale": "?FP8_E4M3 1 4 2"},
        {"block_size": 32, "axis": 2},
    ),
    "BLOCK_SCALE_DEQUANTIZE": (
        {"X": "FP8_E4M3 1 4 64", "scale": "FP8_E4M3 1 4 2"},
        {"Y": "?FLOAT 1 4 64"},
        {"block_size": [1, 32], "is_negative_scale": False},
    ),
    "MOE_GROUPED_MATMUL": (
        TOKENS | {"Weight": "HALF 1 8 16"},
        {"Output": "?HALF 1 6 16"},
        {"mode": "NONE", "top_k": 0},
    ),
    "MOE_GROUPED_MATMUL_BWD": (TOKENS | {"DOutput": "HALF 1 6 16"}, {"DWeight": "?HALF 1 8 16"}, {}),
    "SDPA": (
        QKV,
        {"O": f"?{HEADS}", "Stats": f"?{STATS}"},
        {"generate_stats": True, "attn_scale_value": "3E000000", "mma_core_mode": "HALF", "is_mxfp8": False},
    ),
    "SDPA_BWD": (QKV | alike("O dO", HEADS) | {"Stats": STATS}, {"dQ": HEADS, "dK": KEYS, "dV": KEYS}, {}),
    "SDPA_FP8_FWD": (
        FP8_QKV | alike("Descale_Q Descale_K Descale_V Descale_S Scale_S Scale_O", ONE),
        {"O": FP8_HEADS} | alike("Amax_S Amax_O", ONE),
        {"generate_stats": False, "mma_core_mode": "FP8_E4M3", "rescale_threshold": "00000000"},
    ),
    "SDPA_FP8_BWD": (
        FP8_QKV
        | alike("O dO", FP8_HEADS)
        | {"Stats": STATS}
        | {f"Descale_{port}": ONE for port in ("Q", "K", "V", "O", "dO", "S", "dP")}
        | {f"Scale_{port}": ONE for port in ("S", "dQ", "dK", "dV", "dP")},
        {"dQ": FP8_HEADS, "dK": FP8_KEYS, "dV": FP8_KEYS} | alike("Amax_dQ Amax_dK Amax_dV Amax_dP", ONE),
        {},
    ),
    "SDPA_MXFP8_FWD": (
        alike("Q K V", MX) | alike("Descale_Q Descale_K", ALONG_D) | {"Descale_V": ALONG_S},
        {"O": WIDE, "Amax_O": ONE},
        {"generate_stats": False, "mma_core_mode": "FP8_E4M3", "is_mxfp8": True},
    ),
    "SDPA_MXFP8_BWD": (
        alike("Q Q_T K K_T V dO dO_T", MX)
        | alike("O dO_f16", WIDE)
        | {"Stats": "FLOAT 1 1 128 1"}
        | alike("Descale_Q Descale_K Descale_V Descale_dO", ALONG_D)
        | alike("Descale_Q_T Descale_K_T Descale_dO_T", ALONG_S),
        alike("dQ dK dV", WIDE) | alike("Amax_dQ Amax_dK Amax_dV", ONE),
        {"is_mxfp8": True},
    ),
}


def example(tag, **more):
    inputs, outputs, attributes = TAGS[tag]
    return graph(tag, inputs, outputs, **attributes | more)


@pytest.mark.parametrize("tag", TAGS)
def test_every_tag_runs(tag, cudnnc, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(example(tag)))
    status, _, errors = cudnnc("run", path, "-o", tmp_path / "out.pt")
    assert status == 0, errors
    results = torch.load(tmp_path / "out.pt")
    shapes = [list(each.shape) for each in (results if isinstance(results, tuple) else [results])]
    assert sorted(shapes) == sorted([*map(int, spec.split()[1:])] for spec in TAGS[tag][1].values())


@pytest.mark.parametrize("tag", TAGS)
def test_both_versions_and_our_own_writing_mean_the_same(tag):
    document = example(tag)
    rewritten = json.loads(json_format.write(read(document)))
    assert ir(document) == ir(rewritten) == ir(first_version(document)) == ir(first_version(document, TAGS[tag][0]))


def test_a_custom_reduction_is_unsupported_since_the_file_lacks_its_reducer(cudnnc, tmp_path):
    tag, settings = "CUSTOM_REDUCTION", {"reduction_dims": [2], "identity_raw": ["00000000"]}
    (path := tmp_path / "g.json").write_text(json.dumps(graph(tag, {"0": ROWS}, {"1": "HALF 2 4 1"}, **settings)))
    status, _, errors = cudnnc("explain", path)
    assert status == 1 and errors.startswith(f"error: unsupported: {path}: ") and tag in errors


def test_a_run_computes_what_the_file_says(cudnnc, tmp_path):
    (path := tmp_path / "My Graph.JSON").write_text(
        json.dumps(example("POINTWISE"), indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    torch.save(x := torch.randn(2, 4, 8).half(), tmp_path / "in.pt")
    assert cudnnc("run", path, "--inputs", tmp_path / "in.pt", "-o", tmp_path / "out.pt")[0] == 0
    assert torch.equal(torch.load(tmp_path / "out.pt"), x.clamp(0, 0.5))


@pytest.mark.parametrize("call", ["cli.main(['explain', path])", "opt.main([path, '-p', 'compile'])"])
def test_reading_json_imports_neither_torch_nor_cutlass(call, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(example("MATMUL")))
    code = f"import sys; from cudnnc.frontends import cli, opt; path = sys.argv[1]; print({call}, *sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    status, *modules = ran.stdout.splitlines()[-1].split()
    assert status == "0" and not {"torch", "cutlass"} & set(modules)


def constant(scalar_type, raw):
    value = {"type": scalar_type, "raw": raw}
    return {"pass_by_value": None, "has_compile_time_constant": True, "compile_time_constant_value": value}


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        ({"pass_by_value": {"index": 0, "value": 2**40}}, 2**40),
        ({"pass_by_value": {"index": 3, "value": "FF800000"}}, -math.inf),
        ({"pass_by_value": {"index": 4, "value": 0.1}}, 0.1),
        ({"pass_by_value": {"index": 4, "value": "3FC00000"}}, 1.5),  # bfloat16, before Frontend 1.23
        (constant("INT32", "FFFFFFFE"), -2),
        (constant("HALF", "3E00"), 1.5),
        (constant("BFLOAT16", "3FC0"), 1.5),
        (constant("DOUBLE", "3FF8000000000000"), 1.5),
    ],
)
def test_scalars(fields, value):
    document = example("LAYER_NORM")
    document["tensors"][3] |= fields
    found = read(document).nodes[0].inputs["EPSILON"].pass_by_value
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"is_inference": True, "causal_mask": False}, {"generate_stats": False}),
        (
            {"causal_mask_bottom_right": True, "sliding_window_length": 2},
            {"left_bound": 2, "right_bound": 0, "diagonal_alignment": "BOTTOM_RIGHT"},
        ),
        ({"causal_mask": True, "right_bound": 3, "left_bound": None, "mode": "NOT_SET"}, {"right_bound": 3}),
    ],
)
def test_older_spellings_of_attention(old, new):
    (node,) = read(first_version(graph("SDPA_FWD", QKV, {"O": HEADS}, **old))).nodes
    assert (node.tag, node.attributes) == ("SDPA", new)
    assert read(graph("SDPA_FWD", QKV, {"O": HEADS}, mma_core_mode="FP8_E4M3")).nodes[0].tag == "SDPA_FP8_FWD"


@pytest.mark.parametrize("keys", [KEYS, "HALF 1 2 8 8", "HALF 1 2 1 8"])
@pytest.mark.parametrize("tag", ["SDPA", "SDPA_BWD"])
def test_a_dump_of_a_built_graph_reads_like_the_graph(tag, keys):
    inputs, outputs = {"Q": HEADS} | alike("K V", keys), {"O": HEADS}
    if tag == "SDPA_BWD":
        inputs, outputs = inputs | alike("O dO", HEADS) | {"Stats": STATS}, {"dQ": HEADS} | alike("dK dV", keys)
    built = graph(tag, inputs | {"Attn_scale": f"={ONE}"}, outputs, attn_scale_value="3E000000")
    for transposed in built["tensors"][1 : 3 if tag == "SDPA_BWD" else 2]:
        for field in ("dim", "stride"):
            transposed[field][2:] = reversed(transposed[field][2:])
    assert ir(built) == ir(graph(tag, inputs, outputs, attn_scale_value="3E000000"))


def test_ragged_offsets():
    document = graph("SDPA", QKV, {"O": HEADS})
    document["tensors"].append(tensor(9, "starts", "INT32 2 1 1 1"))
    document["tensors"][0] |= {"ragged_offset_uid": 9, "ragged_offset_name": "starts", "ragged_offset_multiplier": 16}
    for version in (document, first_version(document), json.loads(json_format.write(read(document)))):
        query = read(version).nodes[0].inputs["Q"]
        assert (query.ragged_offset.name, query.ragged_offset_multiplier) == ("starts", 16)
    with pytest.raises(InvalidError, match=r"'Q'.*'starts'.*version 1\.0 leaves ragged offsets out"):
        read(changed(first_version(document), ["tensors", "starts"], ...))


def test_peers_are_ports():
    description = read(example("DBN", peer_stats=[tensor(20, "near", ONE), tensor(21, "far", ONE)]))
    for each in (description, json_format.read(json_format.write(description), "again")):
        assert [each.nodes[0].inputs[f"PEER_STATS_{position}"].uid for position in (0, 1)] == [20, 21]


def test_what_frontend_has_no_field_for_survives():
    built = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, compute_data_type=cudnn.data_type.FLOAT)
    q, k, v = (built.tensor([1, 2, 4, 8]) for _ in "qkv")
    cap = built.tensor_scalar(0.5, cudnn.scalar_type.COMPILE_TIME_CONST)
    o, _ = built.sdpa(q, k, v, generate_stats=False, score_mod=lambda g, score: g.mul(g.tanh(score), cap))
    built.slice(o, [slice(None), slice(-1, None), slice(None, None, 2), slice(None)]).set_output(True)
    built.validate()
    line = json_format.write(built.description)
    attention, sliced = json.loads(line)["nodes"]
    assert "\n" not in line and attention["implementation"] == "COMPOSITE"
    assert sliced["slices"] == [[0, 1], [1, 2], [0, 4], [0, 8]]
    node = json_format.read(line, "line").nodes[0]
    body = node.modifiers["score_mod"]
    assert node.attributes["implementation"] == "AUTO"
    assert [each.attributes["mode"] for each in body.nodes] == ["TANH_FWD", "MUL"]
    assert (body.nodes[0].inputs["IN_0"], body.nodes[1].outputs["OUT_0"]) == (body.argument, body.result)
    assert body.nodes[1].inputs["IN_1"].pass_by_value == 0.5
    assert "tanh" in ir(json.loads(line))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["json_version"], "3.0", """'json_version' must be one of "1.0", "2.0", not "3.0\""""),
        (["tensors"], ..., "'tensors' is missing"),
        (["tensors"], {}, "'tensors' must be a list, not {}"),
        (["context", "io_data_type"], "FP16", "context: 'io_data_type' must be one of"),
        (["tensors", 0, "dim"], [2, "4"], """tensor 'IN_0' (tensors[0]): 'dim' must be a list of integers"""),
        (["tensors", 0, "stride"], ..., "tensor 'IN_0' (tensors[0]): 'stride' is missing"),
        (["tensors", 1, "uid"], 1, "tensor 'OUT_0' (tensors[1]): 'uid' is 1, which 'IN_0' has too"),
        (["tensors", 0, "ragged_offset_uid"], 1, "tensor 'IN_0' (tensors[0]): 'ragged_offset_uid' names 'IN_0'"),
        (["tensors", 0, "has_compile_time_constant"], True, "tensor 'IN_0' (tensors[0]): 'compile_time_constant_v"),
        (["tensors", 0, "pass_by_value"], {"value": 1}, "tensor 'IN_0' (tensors[0]): 'is_pass_by_value' must be true"),
        (["nodes", 0], 7, "nodes[0]: must be an object, not 7"),
        (["nodes", 0, "tag"], ..., "node 'op': 'tag' is missing"),
        (["nodes", 0, "inputs", "IN_0"], 5, "node 'op': inputs: 'IN_0' is 5, which 'tensors' lacks"),
        (["nodes", 0, "relu_upper_clip"], "3F00", "node 'op': 'relu_upper_clip' must be a number or 8 hexadecimal"),
    ],
)
def test_an_inconsistent_file_is_told_where(path, value, message):
    with pytest.raises(InvalidError) as raised:
        read(changed(example("POINTWISE"), path, value))
    assert str(raised.value).startswith(f"g.json: {message}")


def test_an_unknown_attribute_is_refused_unless_it_is_off():
    assert ir(changed(example("POINTWISE"), ["nodes", 0, "round_first"], False)) == ir(example("POINTWISE"))
    with pytest.raises(UnsupportedError, match="op: POINTWISE: has no attribute 'round_first'"):
        ir(changed(example("POINTWISE"), ["nodes", 0, "round_first"], True))


def test_nameless_tensors_of_the_first_version_are_not_taken_for_one():
    document = first_version(example("CONCATENATE"))
    document["tensors"][""] = document["tensors"].pop("0")
    with pytest.raises(InvalidError, match="node 'op': inputs: '1' has neither a name nor a uid"):
        read(changed(document, ["nodes", 0, "inputs"], {"0": "", "1": ""}))


def test_text_that_is_not_one_whole_document():
    whole = json.dumps(example("MATMUL"))
    for end in range(len(whole)):
        with pytest.raises(InvalidError, match=r"^g\.json: is cut short"):
            json_format.read(whole[:end], "g.json")
    for content, message in {
        whole[: whole.rindex("[128, 16, 1]") + 6]: r"in tensors\[1\]\.stride\[1\] ",
        "[" * 100_000: "nested too deeply",
        "9" * 5000: "too many digits",
        '{"nodes": [], "nodes": []}': "the field 'nodes' twice",
    }.items():
        with pytest.raises(InvalidError, match=message):
            json_format.read(content, "g.json")


def paths(value, prefix=()):
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*prefix, step)
        if isinstance(inner, dict | list):
            yield from paths(inner, (*prefix, step))


ODD_VALUES = [..., None, True, 0, -1, 1, 2, 3, 2**62, 2**70, 0.5, math.inf, math.nan, "", "X", "HALF", "7FC00000"]
ODD_VALUES += ["\ud800", [], [0], [-1, 1], [None], [[1], 2], [[[[]]]], ["a"], {}, {"a": 1}, {"index": 9, "value": []}]


@pytest.mark.parametrize("tag", TAGS)
def test_any_value_in_any_place_is_read_or_refused(tag):
    chance = random.Random(tag)
    for document in (example(tag), first_version(example(tag))):
        places = list(paths(document))
        for _ in range(60):
            path, value = chance.choice(places), chance.choice(ODD_VALUES)
            try:
                assert ir(changed(document, path, value)).startswith("builtin.module")
            except CompileError as error:
                assert str(error).startswith("g.json: "), (path, value)


def test_repro_writes_each_graph_once_and_goes_on_after_a_broken_one(cudnnc, tmp_path):
    product = changed(example("MATMUL"), ["context", "name"], "../../up")
    lines = [
        "\ufeff" + json.dumps(product),
        '[cudnn_frontend] INFO: "context" {"context": {"of": "another program"}}',
        json.dumps(example("SDPA"))[:200],
        f"[rank 1] \0\0{json.dumps(first_version(example('POINTWISE')))} and more",
        json.dumps(product | {"gid": 2}) + json.dumps(first_version(product)),
        json.dumps(changed(example("SDPA"), ["nodes", 0, "inputs", "K"], ...)),
    ]
    (log := tmp_path / "fe.log").write_bytes("\r\n".join(lines).encode() + b"\r\n\xff\xfe")
    status, out, errors = cudnnc("repro", log)
    written = sorted((tmp_path / "fe_graphs").iterdir())
    assert (status, len(written), out.count("wrote")) == (1, 2, 2)
    assert [line.split(": ")[2] for line in errors.splitlines()] == [f"{log}:3", f"{log}:6"]
    assert all(str(path) in out and cudnnc("run", path)[0] == 0 for path in written)


def test_repro_keeps_a_file_that_was_edited(cudnnc, tmp_path):
    (log := tmp_path / "fe.log").write_text(json.dumps(example("MATMUL")))
    arguments = "repro", log, "-o", tmp_path / "a" / "b"
    assert cudnnc(*arguments)[0] == 0 and "is there already" in cudnnc(*arguments)[1]
    (path,) = arguments[-1].iterdir()
    path.write_text("mine")
    status, _, errors = cudnnc(*arguments)
    assert (status, path.read_text()) == (1, "mine") and "holds something else" in errors
    status, _, errors = cudnnc("repro", path)
    assert status == 1 and "holds no graph" in errors


@pytest.mark.parametrize(
    ("level", "file", "on"),
    [("1", "stderr", True), ("10", "stdout", True), ("0", "stdout", False), ("on", "stdout", False), ("1", "", False)],
)
def test_logging_needs_both_variables(level, file, on, monkeypatch, capsys):
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_INFO", level)
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_FILE", file)
    logs.info("one\ntwo")
    expected = "[cudnnc] INFO: one\n[cudnnc] INFO: two\n" * on
    assert logs.enabled() == on and capsys.readouterr() == (("", expected) if file == "stderr" else (expected, ""))


def test_our_log_is_appended_to_and_can_be_reproduced(cudnnc, monkeypatch, tmp_path):
    (log := tmp_path / "fe.log").write_text("earlier\n")
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_INFO", "1")
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_FILE", str(log))
    built = cudnn.pygraph(io_data_type=cudnn.data_type.HALF, compute_data_type=cudnn.data_type.FLOAT)
    built.relu(built.tensor([2, 8])).set_output(True)
    built.validate()
    assert log.read_text().startswith("earlier\n") and cudnnc("repro", log)[0] == 0
    (path,) = (tmp_path / "fe_graphs").iterdir()
    assert "float16[2, 8], min 0" in cudnnc("run", path)[1]
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_FILE", str(tmp_path))
    with pytest.warns(UserWarning, match="cannot be written"):
        logs.info("lost")
