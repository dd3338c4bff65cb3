"""Ops that only rename elements. Each says how indices and strides pass through it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..dtypes import F4E2M1X2, F8E8M0, U8
from ..op import DTYPE, NATURAL, POSITIVE, SIZE, Param
from ..sizes import Size, Sizes, at_least, dot, product
from ..tensor import Tensor, packed_strides
from .base import TensorOp


class ViewOp(TensorOp):
    ports = ("source",)
    moves_only = True

    @property
    def source(self) -> Tensor:
        return self.inputs[0]

    def source_index(self, index: Sizes) -> Sizes:
        """Which element of the source this element of the result is."""
        raise NotImplementedError

    def result_strides(self, strides: Sizes) -> Sizes | None:
        """The result's strides over a source with these, or None if it would take a copy."""
        raise NotImplementedError

    def offset(self, strides: Sizes) -> Size:
        """How many elements into the source the result starts."""
        return dot(self.source_index((0,) * self.output.rank), strides)


class BijectiveViewOp(ViewOp):
    """A view that shows every element once, and so can be undone."""

    def result_index(self, index: Sizes) -> Sizes:
        raise NotImplementedError

    def source_strides(self, strides: Sizes) -> Sizes | None:
        raise NotImplementedError


class ReshapeOp(BijectiveViewOp):
    """The same elements in row-major order. `cudnn.reshape(%x) {shape = [6, 4]}`"""

    name = "cudnn.reshape"
    shape = Param(SIZE.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require(source.numel == product(self.shape), f"{source} does not have the elements of {list(self.shape)}")
        return Tensor(self.shape, source.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return _reshape_index(index, self.shape, self.source.shape)

    def result_index(self, index: Sizes) -> Sizes:
        return _reshape_index(index, self.source.shape, self.shape)

    def result_strides(self, strides: Sizes) -> Sizes | None:
        return reshape_strides(strides, self.source.shape, self.shape)

    def source_strides(self, strides: Sizes) -> Sizes | None:
        return reshape_strides(strides, self.shape, self.source.shape)


class ReinterpretOp(BijectiveViewOp):
    """The same bytes as another dtype: u8, or an opaque one of that size. `cudnn.reinterpret(%x) {dtype = u8}`"""

    name = "cudnn.reinterpret"
    dtype = Param(DTYPE)

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        fits = {source.dtype, self.dtype} <= {U8, F8E8M0, F4E2M1X2}
        self.require(fits, f"goes between {U8}, {F8E8M0} and {F4E2M1X2}, not from {source.dtype} to {self.dtype}")
        return Tensor(source.shape, self.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return index

    def result_strides(self, strides: Sizes) -> Sizes:
        return strides

    result_index, source_strides = source_index, result_strides


class PermuteOp(BijectiveViewOp):
    """Axis `i` of the result is axis `order[i]` of the source. `cudnn.permute(%x) {order = [1, 0]}`"""

    name = "cudnn.permute"
    order = Param(NATURAL.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require_length("order", self.order, source.rank)
        self.require_axes(self.order, source.rank)
        return Tensor(self.result_index(source.shape), source.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return tuple(index[self.order.index(axis)] for axis in range(len(index)))

    def result_index(self, index: Sizes) -> Sizes:
        return tuple(index[axis] for axis in self.order)

    def result_strides(self, strides: Sizes) -> Sizes | None:
        return self.result_index(strides)

    def source_strides(self, strides: Sizes) -> Sizes | None:
        return self.source_index(strides)


class BroadcastOp(ViewOp):
    """Repeats along the axes of size 1. `cudnn.broadcast(%x) {shape = [8, 4]}`"""

    name = "cudnn.broadcast"
    shape = Param(SIZE.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        self.require_stretches("the source", source, self.shape)
        return Tensor(self.shape, source.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return project(index, self.source.shape)

    def result_strides(self, strides: Sizes) -> Sizes | None:
        return project(strides, self.source.shape)


class SliceOp(ViewOp):
    """Element `i` is element `start + i * step`. `cudnn.slice(%x) {start = [0, 2], shape = [8, 2], step = [1, 2]}`"""

    name = "cudnn.slice"
    start = Param(SIZE.tuple())
    shape = Param(SIZE.tuple())
    step = Param(POSITIVE.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        (source,) = operands
        for name, values in (("start", self.start), ("shape", self.shape), ("step", self.step)):
            self.require_length(name, values, source.rank)
        last = self.source_index(tuple(size - 1 for size in self.shape))
        for axis, extent in enumerate(source.shape):
            outside = at_least(-1, self.start[axis]) or (self.shape[axis] != 0 and at_least(last[axis], extent))
            self.require(not outside, f"the slice leaves {source} on axis {axis}")
        return Tensor(self.shape, source.dtype)

    def source_index(self, index: Sizes) -> Sizes:
        return tuple(start + i * step for start, i, step in zip(self.start, index, self.step, strict=True))

    def result_strides(self, strides: Sizes) -> Sizes | None:
        return tuple(stride * step for stride, step in zip(strides, self.step, strict=True))


def project(index: Sizes, shape: Sizes) -> Sizes:
    """The element of a broadcast operand that serves this position."""
    return tuple(0 if size == 1 else i for i, size in zip(index, shape, strict=True))


def delinearize(flat: Size, shape: Sequence[Size]) -> Sizes:
    """The row-major position of element number `flat`."""
    index: list[Size] = []
    outer: Size = 0
    for axis, size in enumerate(shape):
        position = outer if size == 1 else flat // product(shape[axis + 1 :])
        index.append(position - outer * size)
        outer = position
    return tuple(index)


def _matching_axes(old: Sizes, new: Sizes) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest runs of axes that hold the same elements before and after a reshape, leaving out axes of size 1."""
    before, after = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    while before or after:
        runs = ((i, j) for i in range(1, len(before) + 1) for j in range(1, len(after) + 1))
        equal = ((i, j) for i, j in runs if product(old[a] for a in before[:i]) == product(new[a] for a in after[:j]))
        i, j = next(equal, (len(before), len(after)))
        yield before[:i], after[:j]
        before, after = before[i:], after[j:]


def _reshape_index(index: Sizes, old: Sizes, new: Sizes) -> Sizes:
    result: list[Size] = [0] * len(new)
    for before, after in _matching_axes(old, new) if 0 not in old else ():
        flat = dot((index[axis] for axis in before), packed_strides(tuple(old[axis] for axis in before)))
        for axis, position in zip(after, delinearize(flat, [new[axis] for axis in after]), strict=True):
            result[axis] = position
    return tuple(result)


def reshape_strides(strides: Sizes, old: Sizes, new: Sizes) -> Sizes | None:
    result = list(packed_strides(new))
    for before, after in _matching_axes(old, new) if 0 not in old else ():
        if any(strides[outer] != strides[inner] * old[inner] for outer, inner in pairwise(before)):
            return None
        for axis, stride in zip(after, packed_strides(tuple(new[axis] for axis in after)), strict=True):
            result[axis] = stride * strides[before[-1]]
    return tuple(result)
