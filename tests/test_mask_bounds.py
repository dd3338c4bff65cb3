"""`cudnn.sdpa`'s window bounds, which no PyTorch call spells, against the dense mask on each engine and in parts."""

import pytest
import torch
from suite.attention import attend, qkv
from suite.contract import assert_meets_contract, on

from cudnnc.dialects import text
from cudnnc.lowering import pipeline, reference
from cudnnc.runtime.executable import Executable

GRAPH = """
cudnn.graph @main(%q: !cudnn.tensor<[1, 2, {queries}, 32], bf16>, %k: {key_type}, %v: {key_type}) {{
  %o = cudnn.sdpa(%q, %k, %v) {{scale = 0.25, left = {left}, right = {right}, anchor = "{anchor}"}}
    : !cudnn.tensor<*, *>
  cudnn.return(%o)
}}
"""


@pytest.mark.parametrize("engine", ["attention", "cudnn", "loop"])
@pytest.mark.parametrize(("queries", "keys", "anchor"), [(24, 40, "start"), (24, 40, "end"), (40, 24, "end")])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (1, 0), (2, None), (None, 0), (1, 2)])
def test_bounds_match_the_dense_mask(left, right, queries, keys, anchor, engine, options, device):
    bounds = {"left": str(left).lower(), "right": str(right).lower(), "anchor": anchor}
    module = text.parse(GRAPH.format(queries=queries, key_type=f"!cudnn.tensor<[1, 2, {keys}, 32], bf16>", **bounds))
    chosen = (
        {"target": "sm80", "cudnn": "9.0.0", "family": "", "build": False} if engine == "loop" else {"prefer": engine}
    )
    compiled = pipeline.compile_module(module, pipeline.Options(**options | chosen))
    assert engine in [d.template or d.engine for d in compiled.report.dispatches]

    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries if anchor == "end" else 0)
    visible = (ahead >= -(keys + queries if left is None else left)) & (
        ahead <= (keys + queries if right is None else right)
    )
    *inputs, mask = on(device, (*qkv(1, 2, queries, keys, 32), visible))
    (ours,) = Executable(compiled.program, reference.cpu_launchers(module))(inputs)
    assert_meets_contract(
        ours, *(attend(*on(device, inputs, dtype), mask, scale=0.25) for dtype in (None, torch.float64))
    )
