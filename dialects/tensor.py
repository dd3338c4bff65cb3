"""The types of the values that flow between graph ops, and arithmetic on layouts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from .dtypes import DType
from .sizes import Size, Sizes, dot, hint, product, round_up
from .syntax import parse_size, parse_sizes, parse_value, print_value

VECTOR_BYTES = 16
"""The widest access that a thread makes, and the alignment that TMA and cuDNN ask of pointers and rows."""

MAX_RANK = 16


@dataclass(frozen=True)
class Declared:
    """What a type says about a tensor. None, written `*`, is "not inferred yet"."""

    shape: Sizes | None
    dtype: DType | None
    strides: Sizes | None = None
    align: int = VECTOR_BYTES


@dataclass(frozen=True)
class Tensor(Declared):
    """A tensor whose shape and dtype are known. Its strides, in elements, may still be open."""

    shape: Sizes  # pyright: ignore[reportIncompatibleVariableOverride]
    dtype: DType  # pyright: ignore[reportIncompatibleVariableOverride]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    @property
    def typical_bytes(self) -> int:
        """Bytes of distinct elements, at the symbols' typical values."""
        strides = self.strides or (1,) * self.rank
        return (
            hint(product(size for size, stride in zip(self.shape, strides, strict=True) if stride != 0))
            * self.dtype.bytes
        )

    @property
    def layout(self) -> Sizes:
        assert self.strides is not None, "layouts have not been assigned"
        return self.strides

    @property
    def span_bytes(self) -> Size:
        """From the first element to the end of the last."""
        return 0 if self.numel == 0 else (dot((size - 1 for size in self.shape), self.layout) + 1) * self.dtype.bytes

    def with_strides(self, strides: Sizes | None, align: int = VECTOR_BYTES) -> Tensor:
        return replace(self, strides=strides, align=align)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@irdl_attr_definition
class TensorType(Data[Declared], TypeAttribute):
    """`!cudnn.tensor<[s0, 64], bf16, strides [64, 1], align 2>`; `align` is the first element's, in bytes."""

    name = "cudnn.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Declared:
        strides, align = None, VECTOR_BYTES
        with parser.in_angle_brackets():
            shape = None if parser.parse_optional_punctuation("*") else parse_sizes(parser)
            parser.parse_punctuation(",")
            dtype = None if parser.parse_optional_punctuation("*") else parse_value(parser)
            if dtype is not None and not isinstance(dtype, DType):
                parser.raise_error("expected a dtype or *")
            while parser.parse_optional_punctuation(","):
                if parser.parse_optional_keyword("align"):
                    align = parser.parse_integer()
                else:
                    parser.parse_keyword("strides")
                    strides = parse_sizes(parser)
        return declare(shape, dtype, strides, align)

    def print_parameter(self, printer: Printer) -> None:
        shape, dtype, strides, align = self.data.shape, self.data.dtype, self.data.strides, self.data.align
        parts = ["*" if shape is None else str(list(shape)), str(dtype or "*")]
        parts += [] if strides is None else [f"strides {list(strides)}"]
        parts += [] if align == VECTOR_BYTES else [f"align {align}"]
        printer.print_string(f"<{', '.join(parts)}>")


@irdl_attr_definition
class SizeType(Data[Size], TypeAttribute):
    """`!cudnn.size<s0>`: an integer that a graph takes or returns."""

    name = "cudnn.size"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Size:
        with parser.in_angle_brackets():
            return parse_size(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_value(printer, self.data)


def declare(shape: Sizes | None, dtype: DType | None, strides: Sizes | None, align: int) -> Declared:
    if shape is None or dtype is None:
        return Declared(shape, dtype, strides, align)
    return Tensor(shape, dtype, strides, align)


def is_known(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and isinstance(value.type.data, Tensor)


def tensor_of(value: SSAValue) -> Tensor:
    assert isinstance(value.type, TensorType) and isinstance(value.type.data, Tensor), "shapes have not been inferred"
    return value.type.data


def packed_strides(shape: Sizes, order: Sequence[int] | None = None, row_multiple: int = 1) -> Sizes:
    """Strides with no gaps but for rows padded to `row_multiple`. `order` lists the axes from slowest to fastest."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for position, axis in enumerate(reversed(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step = step * (round_up(shape[axis], row_multiple) if position == 0 else shape[axis] or 1)
    return tuple(strides)


def axis_order(strides: Sizes) -> tuple[int, ...]:
    """The axes from slowest to fastest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -hint(strides[axis])))


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def same_layout(shape: Sizes, left: Sizes, right: Sizes) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, left, right, strict=True))


def may_overlap(shape: Sizes, strides: Sizes) -> bool:
    """Whether two elements can share an address, judged at the symbols' typical values."""
    reach = 0
    for stride, size in sorted((hint(stride), hint(size)) for size, stride in zip(shape, strides, strict=True)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False
