"""Rules for the ATen ops that make, view, join and index tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import cudnn, dtypes, sizes
from ...dialects.dtypes import accumulator
from ...dialects.sizes import Size
from ...dialects.tensor import axis_order, packed_strides, same_layout, tensor_of
from ...passes.rewriting import views_above
from .rules import Site, axis_of, need, rule
from .rules_float8 import narrowed


@rule("alias detach clone lift_fresh lift_fresh_copy")
def _same(s: Site, x: SSAValue) -> SSAValue:
    return x


@rule("_to_copy prims::convert_element_type")
def _convert(s: Site, x: SSAValue, dtype: Any = None) -> SSAValue:
    narrows = s.out.dtype.is_float8 and tensor_of(x).dtype != s.out.dtype
    return narrowed(s.b, x, s.out.dtype) if narrows else s.b.cast(x, s.out.dtype)


@rule("copy.default")
def _copy(s: Site, destination: SSAValue, source: SSAValue, non_blocking: bool = False) -> SSAValue:
    old = tensor_of(destination)
    return s.b.broadcast(s.b.cast(source, old.dtype), old.shape)


@rule("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
def _reshape(s: Site, x: SSAValue, *_: Any) -> SSAValue:
    return s.b.reshape(x, s.out.shape)


@rule("expand")
def _expand(s: Site, x: SSAValue, size: Any, implicit: bool = False) -> SSAValue:
    return s.b.broadcast(x, s.out.shape)


@rule("t transpose.int")
def _transpose(s: Site, x: SSAValue, first: int = 0, second: int = 1) -> SSAValue:
    return x if tensor_of(x).rank < 2 else s.b.transpose(x, first, second)


@rule("permute")
def _permute(s: Site, x: SSAValue, order: Sequence[int]) -> SSAValue:
    return s.b.permute(x, [axis_of(x, dim) for dim in order])


def _from_start(position: Size | None, extent: Size) -> Size:
    """PyTorch has guarded on the sign of a symbolic position."""
    if position is None:
        return 0
    return sizes.minimum(sizes.maximum(position + extent if sizes.hint(position) < 0 else position, 0), extent)


@rule("slice.Tensor")
def _slice(
    s: Site, x: SSAValue, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> SSAValue:
    need(isinstance(step, int), "its step is symbolic")
    axis = axis_of(x, dim)
    return s.b.slice(x, axis, _from_start(start, tensor_of(x).shape[axis]), s.out.shape[axis], sizes.hint(step))


@rule("select.int")
def _select(s: Site, x: SSAValue, dim: int, index: Size) -> SSAValue:
    axis = axis_of(x, dim)
    return s.b.reshape(
        s.b.slice(x, axis, index + tensor_of(x).shape[axis] if sizes.hint(index) < 0 else index, 1), s.out.shape
    )


@rule("split.Tensor split_with_sizes unsafe_split.Tensor")
def _split(s: Site, x: SSAValue, lengths: Any, dim: int = 0) -> list[SSAValue]:
    axis, parts = axis_of(x, dim), list[SSAValue]()
    start: Size = 0
    for part in s.outs:
        parts.append(s.b.slice(x, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return parts


@rule("unbind.int")
def _unbind(s: Site, x: SSAValue, dim: int = 0) -> list[SSAValue]:
    return [s.b.reshape(s.b.slice(x, axis_of(x, dim), start, 1), part.shape) for start, part in enumerate(s.outs)]


@rule("cat.default")
def _concatenate(s: Site, parts: Sequence[SSAValue], dim: int = 0) -> SSAValue:
    kept = [s.b.cast(part, s.out.dtype) for part in parts if tensor_of(part).rank == s.out.rank]
    return s.b.op(cudnn.ConcatenateOp, *kept, axis=dim % s.out.rank)


@rule("constant_pad_nd")
def _pad(s: Site, x: SSAValue, amounts: Sequence[Size], value: float = 0) -> SSAValue:
    need(isinstance(value, int | float) and s.out.dtype.kind != "opaque", "its value is symbolic, or no real number")
    untouched = (0,) * (s.out.rank - len(amounts) // 2)
    low, high = ((*untouched, *reversed(amounts[side::2])) for side in range(2))
    if s.out.dtype.kind != "float":
        value = int(value != 0 if s.out.dtype == dtypes.BOOL else value)
    return s.b.op(cudnn.PadOp, x, low=low, high=high, value=value)


@rule("slice_scatter")
def _slice_scatter(
    s: Site,
    base: SSAValue,
    part: SSAValue,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> SSAValue:
    axis, (number, _) = axis_of(base, dim), views_above(part)
    if step == 1 and tensor_of(number).numel == 1 and not isinstance(views_above(base)[0], BlockArgument):
        first = _from_start(start, s.out.shape[axis])
        return _filled(s, base, s.b.reshape(number, ()), axis, first, first + tensor_of(part).shape[axis])
    positions = s.b.iota(tensor_of(part).shape[axis], axis, s.out.rank)
    moved = s.b.pointwise("add", s.b.pointwise("mul", positions, step), _from_start(start, s.out.shape[axis]))
    return _scatter(s, base, s.b.cast(part, s.out.dtype), _along(s, moved, axis, tensor_of(part).shape))


def _filled(s: Site, base: SSAValue, number: SSAValue, axis: int, first: Size, end: Size) -> SSAValue:
    """Unlike a scatter this fuses, so a mask that is filled in slices is never stored, and its cells have bounds."""
    f, place, number = s.b.pointwise, s.b.iota(s.out.shape[axis], axis, s.out.rank), s.b.cast(number, s.out.dtype)
    inside = f("bitwise_and", f("ge", place, first), f("lt", place, end))
    if s.out.dtype != dtypes.BOOL:
        return f("where", inside, number, base)
    return f("bitwise_or", f("bitwise_and", inside, number), f("bitwise_and", f("bitwise_not", inside), base))


def _fill(s: Site, value: Any) -> SSAValue:
    need(s.out.dtype.kind != "opaque", f"there is no arithmetic on {s.out.dtype}")
    if isinstance(value, SSAValue):
        return s.b.broadcast(s.b.cast(value, s.out.dtype), s.out.shape)
    return s.b.constant(value, s.out.dtype, s.out.shape)


rule("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided")(
    lambda s, *_: _fill(s, 0)
)
rule("ones ones_like new_ones")(lambda s, *_: _fill(s, 1))
rule("full.default full_like new_full scalar_tensor fill")(lambda s, *arguments: _fill(s, arguments[-1]))


@rule("arange")
def _arange(s: Site, *limits: Any) -> SSAValue:
    start, step = (limits[0] if len(limits) > 1 else 0), (limits[2] if len(limits) > 2 else 1)
    return _progression(s, start, step)


@rule("eye")
def _eye(s: Site, *extents: Size) -> SSAValue:
    return s.b.cast(
        s.b.pointwise("eq", *(s.b.iota(size, axis, 2) for axis, size in enumerate(s.out.shape))), s.out.dtype
    )


@rule("prims::iota")
def _iota(s: Site, length: Size, start: Size, step: Size, requires_grad: bool = False) -> SSAValue:
    return _progression(s, start, step)


def _progression(s: Site, start: Any, step: Any) -> SSAValue:
    whole = not isinstance(start, float) and not isinstance(step, float)
    need(whole or s.out.dtype.kind == "float", "it counts in floats and gives integers")
    values, compute = s.b.iota(s.out.shape[0]), dtypes.I64 if whole else dtypes.F64
    values = values if step == 1 else s.b.pointwise("mul", values, step, compute=compute)
    values = values if start == 0 else s.b.pointwise("add", values, start, compute=compute)
    return s.b.cast(values, s.out.dtype)


def _along(s: Site, index: SSAValue, axis: int, shape: Sequence[Size]) -> list[SSAValue]:
    """`index` on one axis, and each element's own position on all others."""
    return [index if other == axis else s.b.iota(size, other, len(shape)) for other, size in enumerate(shape)]


@rule("gather.default")
def _gather(s: Site, x: SSAValue, dim: int, index: SSAValue, sparse_grad: bool = False) -> SSAValue:
    return s.b.op(cudnn.GatherOp, x, *_along(s, index, axis_of(x, dim), s.out.shape))


@rule("flip")
def _flip(s: Site, x: SSAValue, dims: Sequence[int]) -> SSAValue:
    positions = [s.b.iota(size, axis, s.out.rank) for axis, size in enumerate(s.out.shape)]
    for axis in (axis_of(x, dim) for dim in dims if positions):
        positions[axis] = s.b.pointwise("sub", s.out.shape[axis] - 1, positions[axis])
    return s.b.op(cudnn.GatherOp, x, *positions) if positions else x


@rule("as_strided.default")
def _as_strided(
    s: Site, x: SSAValue, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> SSAValue:
    """It reads memory, so the source must be all of that memory."""
    example = s.example(0)
    source = s.describe(example, True)
    order = axis_order(source.layout)
    whole = statically_known_true(example.untyped_storage().nbytes() == example.numel() * example.element_size())
    need(whole and same_layout(source.shape, source.layout, packed_strides(source.shape, order)), "its source has gaps")
    memory, own = s.b.reshape(s.b.permute(x, order), [source.numel]), axis_order(tuple(strides))
    if (
        not offset
        and s.out.numel == source.numel
        and same_layout(s.out.shape, tuple(strides), packed_strides(s.out.shape, own))
    ):
        return s.b.permute(
            s.b.reshape(memory, [shape[axis] for axis in own]), [own.index(axis) for axis in range(len(own))]
        )
    position = s.b.constant(offset or 0, dtypes.I64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        position = s.b.pointwise("add", position, s.b.pointwise("mul", s.b.iota(size, axis, len(shape)), stride))
    return s.b.op(cudnn.GatherOp, memory, position)


def _advanced(s: Site, x: SSAValue, indices: Sequence[SSAValue | None]) -> tuple[list[SSAValue], tuple[Size, ...]]:
    """NumPy's rule: the index tensors' axes stand where they stood if they were neighbours, and else in front."""
    shape = tensor_of(x).shape
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    need(given and all(tensor_of(i).dtype in (dtypes.I32, dtypes.I64) for i in given.values()), "it indexes by a mask")
    width = max(tensor_of(index).rank for index in given.values())
    before = min(given) if max(given) - min(given) + 1 == len(given) else 0
    kept = [axis for axis in range(len(shape)) if axis not in given]
    rank, full = width + len(kept), list[SSAValue]()
    for axis, size in enumerate(shape):
        if axis in given:
            own = tensor_of(given[axis]).shape
            full.append(
                s.b.reshape(given[axis], (1,) * (before + width - len(own)) + own + (1,) * (len(kept) - before))
            )
        else:
            full.append(s.b.iota(size, kept.index(axis) + (width if kept.index(axis) >= before else 0), rank))
    extents = zip(*(tensor_of(index).shape for index in full), strict=True)
    return full, tuple(next((size for size in each if size != 1), 1) for each in extents)


@rule("index.Tensor _unsafe_index.Tensor")
def _index(s: Site, x: SSAValue, indices: Sequence[SSAValue | None]) -> SSAValue:
    return s.b.op(cudnn.GatherOp, x, *_advanced(s, x, indices)[0], wrap=True)


@rule("embedding")
def _embedding(s: Site, table: SSAValue, ids: SSAValue, *gradient_options: Any) -> SSAValue:
    return s.b.op(cudnn.GatherOp, table, *_advanced(s, table, [ids])[0])


@rule("index_select")
def _index_select(s: Site, x: SSAValue, dim: int, index: SSAValue) -> SSAValue:
    need(tensor_of(x).rank, "it indexes a scalar")
    return s.b.op(cudnn.GatherOp, x, *_advanced(s, x, [*[None] * axis_of(x, dim), s.b.with_rank(index, 1)])[0])


def _scatter(
    s: Site, base: SSAValue, updates: SSAValue, indices: Sequence[SSAValue], add: bool = False, wrap: bool = False
) -> SSAValue:
    dtype = tensor_of(base).dtype
    need(not add or not torch.are_deterministic_algorithms_enabled(), "its atomic sums are not deterministic")
    if add:
        base, updates = (s.b.cast(value, accumulator(dtype)) for value in (base, updates))
    return s.b.cast(s.b.op(cudnn.ScatterOp, base, updates, *indices, add=add, wrap=wrap), dtype)


@rule("index_put _unsafe_index_put")
def _index_put(
    s: Site, x: SSAValue, indices: Sequence[SSAValue | None], values: SSAValue, accumulate: bool = False
) -> SSAValue:
    full, shape = _advanced(s, x, indices)
    own = tensor_of(values).shape
    values = s.b.reshape(s.b.cast(values, s.out.dtype), own[max(len(own) - len(shape), 0) :])
    return _scatter(s, x, s.b.broadcast(values, shape), full, add=accumulate, wrap=True)


def _scatter_along(s: Site, x: SSAValue, dim: int, index: SSAValue, source: Any, add: bool) -> SSAValue:
    shape = tensor_of(index).shape
    if not isinstance(source, SSAValue):
        source = s.b.constant(source, s.out.dtype, shape)
    source = s.b.op(cudnn.SliceOp, source, start=(0,) * len(shape), shape=shape, step=(1,) * len(shape))
    return _scatter(s, x, source, _along(s, index, axis_of(x, dim), shape), add=add)


rule("scatter.src scatter.value")(lambda s, x, dim, index, source: _scatter_along(s, x, dim, index, source, add=False))
rule("scatter_add.default")(lambda s, x, dim, index, source: _scatter_along(s, x, dim, index, source, add=True))
