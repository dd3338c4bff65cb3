"""What all tensor ops share: one inference rule, which both the verifier and the inference pass call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from ..errors import InvalidError
from ..op import Op, traits
from ..sizes import Size, Sizes, at_least, bounds
from ..tensor import MAX_RANK, Declared, Tensor, TensorType, is_known, tensor_of


class TensorOp(Op):
    """A pure function from tensors to one tensor."""

    traits = traits(Pure())

    converts: ClassVar[bool] = False
    """Whether a result may be declared with another dtype than the inferred one, and is then converted to it."""
    moves_only: ClassVar[bool] = False
    """Whether the op does no arithmetic, and so takes opaque dtypes too."""

    def infer(self, *operands: Tensor) -> Tensor:
        """The result's shape and dtype. Raises `InvalidError` if the operands do not fit together."""
        raise NotImplementedError

    def inferred(self) -> Tensor:
        operands = [tensor_of(operand) for operand in self.operands]
        for operand in operands:
            self.require(self.moves_only or operand.dtype.kind != "opaque", f"cannot compute on {operand.dtype}")
        result = self.infer(*operands)
        _check_declared(result, self)
        return result

    @property
    def output(self) -> Tensor:
        return tensor_of(self.result)

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor_of(operand) for operand in self.operands]

    def check(self) -> None:
        declared = self.result.type
        if not isinstance(declared, TensorType) or not all(isinstance(v.type, TensorType) for v in self.operands):
            raise InvalidError("takes and returns tensors", self)
        if not all(map(is_known, self.operands)):
            return
        inferred = self.inferred()
        shape, dtype = declared.data.shape, declared.data.dtype
        if shape not in (None, inferred.shape):
            raise InvalidError(f"the result is declared as {list(shape or ())}, but is {list(inferred.shape)}", self)
        if dtype and dtype != inferred.dtype and (not self.converts or dtype.kind == "opaque"):
            raise InvalidError(f"the result is declared as {dtype}, but is {inferred.dtype}", self)

    def broadcast(self, operands: Sequence[Tensor], shapes: Sequence[Sizes] | None = None) -> Sizes:
        """The shape that operands of equal rank stretch to along their axes of size 1."""
        shapes = [operand.shape for operand in operands] if shapes is None else shapes
        if len({len(shape) for shape in shapes}) > 1:
            raise InvalidError(f"operands must have one rank, but are {_listed(operands)}; reshape them first", self)
        result: list[Size] = []
        for axis, extents in enumerate(zip(*shapes, strict=True)):
            stretched = set(extents) - {1}
            if len(stretched) > 1:
                raise InvalidError(f"{_listed(operands)} differ on axis {axis}, where sizes must be equal or 1", self)
            result.append(stretched.pop() if stretched else 1)
        return tuple(result)

    def require_stretches(self, name: str, operand: Tensor, shape: Sizes) -> None:
        fits = operand.rank == len(shape) and all(a in (1, b) for a, b in zip(operand.shape, shape, strict=True))
        self.require(fits, f"{name} is {operand}, which does not broadcast to {list(shape)}")

    def require_axes(self, axes: Sequence[int], rank: int) -> None:
        valid = len(set(axes)) == len(axes) and all(axis < rank for axis in axes)
        self.require(valid, f"axes {list(axes)} must be distinct and below the rank, {rank}")

    def require_length(self, name: str, values: Sequence[object], length: int) -> None:
        self.require(len(values) == length, f"'{name}' needs {length} entries, not {len(values)}")


def _listed(operands: Sequence[Tensor]) -> str:
    return " and ".join(map(str, operands))


def check_type(value: SSAValue, owner: Operation) -> None:
    """The rules that a tensor type obeys by itself."""
    if isinstance(value.type, TensorType):
        _check_declared(value.type.data, owner)


def _check_declared(declared: Declared, owner: Operation) -> None:
    shape, strides = declared.shape, declared.strides
    if shape is not None and len(shape) > MAX_RANK:
        raise InvalidError(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}", owner)
    if strides is not None and (shape is None or len(shape) != len(strides)):
        raise InvalidError(f"strides {list(strides)} need a shape of rank {len(strides)}", owner)
    for size in (*(shape or ()), *(strides or ())):
        if at_least(-1, size) or bounds(size)[0] >= 2**63:
            raise InvalidError(f"sizes and strides lie between 0 and 2**63, and {size} does not", owner)
    if declared.align not in (1, 2, 4, 8, 16) or (declared.dtype and declared.align < declared.dtype.bytes):
        raise InvalidError(f"align is a power of two from the element's size up to 16, not {declared.align}", owner)
