"""Lowers matmuls, with what is fused to them, to `kernel.gemm`."""

import math
from dataclasses import asdict, replace
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.dispatch import ChoiceOp, DispatchOp
from ..dialects.dtypes import F32
from ..dialects.sizes import Size, Sizes, divisor, dot, hint, round_up
from ..dialects.target import Target
from ..dialects.tensor import VECTOR_BYTES, Tensor
from ..dialects.tilings import PROVEN_FAMILIES, Tiling
from ..passes.domain import anchor_of
from ..passes.engines import gemm
from ..passes.epilogues import branches_of
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body, coefficients
from .calls import Lowered
from .product_kernels import Products


def lower_gemm(dispatch: DispatchOp, target: Target) -> Lowered:
    ops = list[Operation](dispatch.tensor_ops)
    anchor, swapped = anchor_of(ops), bool(dict(dispatch.knobs).get("swap"))
    assert isinstance(anchor, cudnn.AnyMatmul)
    form = gemm.form_of(anchor, target, [op for op in ops if op is not anchor])
    dispatch.require(not swapped or gemm.may_swap(form), "'swap' is for one plain product, without reductions")
    branches = [Products(dispatch, own, swapped) for own in branches_of(ops)]
    is_whole = sum(len(own.stored) for own in branches) == len(dispatch.results)
    dispatch.require(is_whole, "each result of a GEMM must depend on a product")
    tiling = _tiling(dispatch, branches[0], form)
    band = dict(dispatch.knobs).get("group", max(gemm.BAND_ROWS // (tiling.height * tiling.cluster_m), 1))
    parts = [_lower_branch(dispatch, own, tiling, band) for own in branches]
    operands = [operand for own in branches for operand in own.operands]
    sizes = tuple(size for own in branches for size in own.arguments.sizes)
    if len(parts) == 1:
        return Lowered(parts[0], operands, sizes)
    numbers, places = iter(range(len(operands))), list[int]()
    for own, part in zip(branches, parts, strict=True):
        part.symbol = "part"
        places += [*(next(numbers) for _ in own.operands), *(len(operands) + value.index for value in own.stored)]
    by_place = dict(zip(places, (dtype for part in parts for dtype in part.buffers), strict=True))
    signature = {"buffers": tuple(by_place[place] for place in sorted(places)), "sizes": len(sizes)}
    return Lowered(kernel.GemmsOp.make((), (), [Block(parts)], places=tuple(places), **signature), operands, sizes)


def _tiling(dispatch: DispatchOp, first: Products, form: Tiling) -> Tiling:
    anchor, given = first.anchor, dict[str, Any](dispatch.knobs)
    tiling = replace(form, **{name: given[name] for name in given.keys() - {"group", "swap"}})
    if not tiling.has_prologue and not _is_k_major(first, 0, 0):
        tiling = replace(tiling, rows=0)  # only rows that are contiguous can be left out
    if "stages" in given:
        return tiling
    tiling, k_tiles = tiling.with_most_stages(), math.ceil(hint(anchor.depth) / tiling.tile_k)
    keeps_a = tiling.reductions and k_tiles <= tiling.stages  # it stays in the ring if K's tiles divide that
    return replace(tiling, stages=max(tiling.stages // k_tiles * k_tiles, 2)) if keeps_a else tiling


def _fast_axis(own: Products, side: int, buffer: int) -> int:
    fast = gemm.factor_rule(own.anchor, side ^ own.swapped).fast_axis(own.arguments.buffers[buffer])
    assert fast is not None, "assign-layouts leaves every factor in a layout that TMA can read"
    return fast


def _is_k_major(own: Products, side: int, buffer: int) -> bool:
    return _fast_axis(own, side, buffer) == gemm.factor_rule(own.anchor, side ^ own.swapped).fast[0]


def _lower_branch(dispatch: DispatchOp, own: Products, tiling: Tiling, band: int) -> kernel.GemmOp:
    anchor, arguments, (batch, m, n, k) = own.anchor, own.arguments, own.contraction.extents
    params: dict[str, Any] = asdict(tiling) | {"interleaved": isinstance(anchor.operands[1].owner, cudnn.SliceOp)}
    for derived in ("element_bytes", "has_prologue", "reductions"):
        del params[derived]
    lengths = {op.length for op in dispatch.tensor_ops if isinstance(op, cudnn.ReducePartsOp)}
    is_whole = len(lengths) <= 1 and all((length or 0) % tiling.tile_n == 0 for length in lengths)
    dispatch.require(is_whole, "a GEMM's reductions must have parts of one length, and 'tile_n' must divide it")
    groups = anchor.groups if isinstance(anchor, cudnn.GroupedMatmulOp) else 0
    arguments.sizes += [
        anchor.inputs[1].shape[0] if groups else batch,
        m,
        n,
        k,
        band,
        next(iter(lengths), 0) or n,
        groups,
    ]

    first_b = 0 if tiling.has_prologue else 1
    for buffer in range(first_b + (1 if params["interleaved"] else tiling.products)):
        fast = _fast_axis(own, int(buffer >= first_b), buffer)
        arguments.sizes += outer_strides(arguments.buffers[buffer], fast)
    params |= {"a_k_major": tiling.has_prologue or _is_k_major(own, 0, 0), "b_k_major": _is_k_major(own, 1, first_b)}
    params |= _tiled_results(own) | {"partner": own.partner, "ends": bool(anchor.params.get("ends"))}

    lanes = 2 if divisor(n) % 2 == 0 and not params["interleaved"] else 1
    body, stores = own.epilogue(F32, lanes, converts_float8=True)
    yielded = [
        body.to_stored(s.element, arguments.buffers[s.buffer].dtype) for s in stores if s.buffer in params["tiled"]
    ]
    for store in (store for store in stores if store.buffer not in params["tiled"]):
        body.store(*store)
    blocks = [body.finish(*yielded), *([_prologue(dispatch, own)] if tiling.has_prologue else [])]
    params["computed"] = anchor.inputs[0].dtype if tiling.has_prologue else None
    params["example"] = () if tiling.family in PROVEN_FAMILIES else tuple(map(hint, arguments.sizes))
    return kernel.GemmOp.make((), (), blocks, lanes=lanes, **params, **own.signature())


def _prologue(dispatch: DispatchOp, own: Products) -> Block:
    (batch, m, _, k), dtype = own.contraction.extents, own.anchor.inputs[0].dtype
    dispatch.require(
        divisor(k) * dtype.bytes % VECTOR_BYTES == 0, "an A that is computed needs rows of 16-byte vectors"
    )
    body = Body(own.arguments, (batch, m, k), VECTOR_BYTES // dtype.bytes)
    body.converts_float8 = True
    element = own.elements(body).at(own.anchor.operands[0], own.contraction.left(*body.indices))
    return body.finish(body.to_stored(element, dtype))


def _tiled_results(own: Products) -> dict[str, tuple[int, ...]]:
    """The results whose rows or columns are the product's. Adds their strides to the sizes."""
    batch, m, n, _ = own.contraction.extents
    found: dict[str, tuple[int, ...]] = {"tiled": (), "unaligned": (), "turned": ()}
    probe = Body(Arguments([]), (batch, m, n))
    probe.define(own.domain.point, own.contraction.result(*probe.indices))
    for buffer, (value, stored) in enumerate(zip(own.results, own.stored, strict=True), own.first_result):
        place, tensor = own.domain.pinned.get(value), own.arguments.buffers[buffer]
        if place is None or value in own.domain.reduced or tensor.dtype.bytes > 4:
            continue
        between, down, across = coefficients(probe.resolve(dot(place, tensor.layout)), probe.indices) or (0, 0, 0)
        stride, length = (down or n, n) if across == 1 else (across, m)
        # TMA stores a row's last 16 bytes whole, and the gaps in a caller's tensor may hold other data.
        is_aligned = _is_aligned(tensor, (stride, between, length) if _leaves(stored) else (stride, between))
        may_turn = is_aligned and tensor.dtype.bytes > 1 and not isinstance(own.anchor, cudnn.GroupedMatmulOp)
        if across == 1 or (down == 1 and across and may_turn):
            own.arguments.sizes += [stride, between]
            for name in ("tiled", *["unaligned"] * (not is_aligned), *["turned"] * (across != 1)):
                found[name] += (buffer,)
    return found


def outer_strides(tensor: Tensor, fast: int) -> tuple[Size, Size]:
    """The row stride and the batch stride. TMA wants a valid stride even for a single row."""
    slow = 2 * tensor.rank - 3 - fast
    row = (
        round_up(tensor.shape[fast], VECTOR_BYTES // tensor.dtype.bytes)
        if tensor.shape[slow] == 1
        else tensor.layout[slow]
    )
    return row, tensor.layout[0] if tensor.rank == 3 and tensor.shape[0] != 1 else 0


def _leaves(value: SSAValue) -> bool:
    """Whether its memory is an output's."""
    for user in (use.operation for use in value.uses):
        if isinstance(user, cudnn.OutputOp) and isinstance(choice := user.parent_op(), ChoiceOp):
            assert user.parent
            if _leaves(choice.results[returned(user.parent).index(user.result)]):
                return True
        elif isinstance(user, cudnn.OutputOp) or (isinstance(user, cudnn.ViewOp) and _leaves(user.result)):
            return True
    return False


def _is_aligned(tensor: Tensor, strides: Sizes) -> bool:
    return all(size % VECTOR_BYTES == 0 for size in (tensor.align, *(divisor(s) * tensor.dtype.bytes for s in strides)))
