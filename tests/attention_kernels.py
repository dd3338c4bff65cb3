"""One attention kernel of each variant, for the tests that build, simulate or check a kernel by itself."""

from functools import partial

from suite import CASES

from cudnnc.dialects import kernel, legality, text
from cudnnc.frontends import fx
from cudnnc.lowering import pipeline

_COUNTS = "!cudnn.tensor<[2, 1, 1, 1], i32>"
_GRAPH = f"""
cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 200, 32], f16>, %k: !cudnn.tensor<[2, 2, 496, 32], f16>,
    %pool: !cudnn.tensor<[62, 2, 16, 32], f16>, %table: !cudnn.tensor<[2, 1, 31, 1], i32>,
    %m: {_COUNTS}, %n: {_COUNTS}, %starts: !cudnn.tensor<[3, 1, 1, 1], i32>) {{
  %y = cudnn.sdpa(OPERANDS) {{scale = 0.2, right = 0, anchor = "end"}} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}}
"""
_LENGTHS = "q_lengths = %m, kv_lengths = %n"
GRAPHS = {
    name: _GRAPH.replace("OPERANDS", operands)
    for name, operands in {
        "lengths": f"%q, %k, %k, {_LENGTHS}",
        "pages": f"%q, %pool, %pool, {_LENGTHS}, k_pages = %table, v_pages = %table",
        "ragged": f"%q, %k, %k, {_LENGTHS}, " + ", ".join(f"{name}_offsets = %starts" for name in "qkvo"),
    }.items()
}
"""What PyTorch has no spelling for."""
IN_SUITE = [name for name in CASES if name.startswith(("attention", "flash", "flex", "by_hand"))]
_PORTABLE_KNOBS = ("pack", "splits", "counts")


def compiled_module(name, target, family="", **knobs):
    """A case keeps its other knobs only for sm90, whose tilings they are."""
    options = {"target": target, "family": family, "build": False, "prefer": "attention"}
    if name in GRAPHS:
        module = text.parse(GRAPHS[name])
        return pipeline.compile_module(module, pipeline.Options(**options, knobs={"attention": knobs})).module
    case = CASES[name]
    own = case.options.get("knobs", {}).get("attention", {})
    own = {knob: value for knob, value in own.items() if (family or target) == "sm90" or knob in _PORTABLE_KNOBS}
    compiled = fx.compile(case.function, case.inputs(), **options, knobs={"attention": own | knobs})
    return compiled._inference.compiled.module


def attention_kernels(name, target, family="", **knobs):
    callees = legality.callees_of(compiled_module(name, target, family, **knobs)).values()
    return [op for op in callees if isinstance(op, kernel.AttentionOp)]


def _has(body, op):
    return not op.does_nothing(body)


VARIANTS = {
    "flash-window-150": lambda op: op.has_left and op.pack > 1,
    "flash-pack_of_7": lambda op: op.pack == 7,
    "flash-any_mask": partial(_has, "cells"),
    "flash-padding": partial(_has, "present"),
    "flash-pair_with_edge": lambda op: op.staged,
    "flash-split": lambda op: op.split_lanes,
    "flash-split_decode": lambda op: op.split_lanes and op.example[2] == 1,
    "flash-counted": lambda op: op.counts,
    "flash-dims-40-72": lambda op: op.depth != op.width,
    "flex_softcap_window": partial(_has, "score"),
    "flex_documents": partial(_has, "mask"),
    "lengths": lambda op: op.clipped,
    "pages": lambda op: op.page,
    "ragged": lambda op: op.ragged,
}
"""Each with what it is there for."""


def variant(name, target, family="", **knobs):
    (op,) = attention_kernels(name, target, family, **knobs)
    assert VARIANTS[name](op), f"{name} no longer is the variant that it stands for"
    return op
