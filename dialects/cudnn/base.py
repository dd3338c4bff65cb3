"""What all tensor ops share: one inference rule, which both the verifier and the inference pass call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from ..errors import InvalidError
from ..op import TEXT, Op, Param, traits
from ..sizes import Size, Sizes, at_least, bounds
from ..tensor import MAX_RANK, Declared, Tensor, TensorType, is_known, tensor_of


class TensorOp(Op):
    """A pure function from tensors to one tensor, or for a `CompositeOp` to several."""

    traits = traits(Pure())

    converts: ClassVar[bool] = False
    """Whether a result may be declared with another dtype than the inferred one, and is then converted to it."""
    moves_only: ClassVar[bool] = False
    """Whether the op does no arithmetic, and so takes opaque dtypes too."""

    def infer(self, *operands: Tensor) -> Tensor:
        """The result's shape and dtype. Raises `InvalidError` if the operands do not fit together."""
        raise NotImplementedError

    @property
    def result_names(self) -> tuple[str, ...]:
        return ("the result",)

    def infer_results(self) -> list[Tensor]:
        return [self.infer(*self.inputs)]

    def inferred(self) -> list[Tensor]:
        for operand in self.inputs:
            self.require(self.moves_only or operand.dtype.kind != "opaque", f"cannot compute on {operand.dtype}")
        results = self.infer_results()
        for result in results:
            _check_declared(result, self)
        return results

    def converts_result(self, position: int) -> bool:
        return self.converts

    def check_declaration(self, position: int, declared: Declared) -> None:
        """What Frontend's convention asks of a result before anything is inferred."""

    @property
    def output(self) -> Tensor:
        return tensor_of(self.result)

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor_of(operand) for operand in self.operands]

    def check(self) -> None:
        declared = [value.type.data for value in self.results if isinstance(value.type, TensorType)]
        if len(declared) < len(self.results) or not all(isinstance(v.type, TensorType) for v in self.operands):
            raise InvalidError("takes and returns tensors", self)
        self.require(len(declared) == len(self.result_names), f"has the results ({', '.join(self.result_names)})")
        if not all(map(is_known, self.operands)):
            return
        for position, (name, own, inferred) in enumerate(
            zip(self.result_names, declared, self.inferred(), strict=True)
        ):
            if own.shape not in (None, inferred.shape):
                raise InvalidError(
                    f"{name} is declared as {list(own.shape or ())}, but is {list(inferred.shape)}", self
                )
            if (
                own.dtype
                and own.dtype != inferred.dtype
                and (not self.converts_result(position) or own.dtype.kind == "opaque")
            ):
                raise InvalidError(f"{name} is declared as {own.dtype}, but is {inferred.dtype}", self)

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


class CompositeOp(TensorOp):
    """An op that an engine may run whole. If none does, the gate takes it apart into simpler ops."""

    result_count = None
    converts = True
    fixed_results: ClassVar[tuple[str, ...]] = ("the result",)
    optional_results: ClassVar[tuple[str, ...]] = ()
    outputs = Param(TEXT.tuple(), ())
    """The optional results that follow the fixed ones."""

    @property
    def result_names(self) -> tuple[str, ...]:
        return (*self.fixed_results, *self.outputs)

    @property
    def named_results(self) -> dict[str, SSAValue]:
        return dict(zip(self.result_names, self.results, strict=True))

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The named operands."""
        return {name: tensor_of(value) for name, value in self.named_operands.items()}

    def infer_named(self) -> dict[str, Tensor]:
        """Every result that these operands allow."""
        return {self.fixed_results[0]: self.infer(*self.inputs)}

    def infer_results(self) -> list[Tensor]:
        possible = self.infer_named()
        for name in self.outputs:
            known = name in self.optional_results and self.outputs.count(name) == 1
            self.require(
                known, f"'outputs' lists each of ({', '.join(self.optional_results)}) at most once, not '{name}'"
            )
            self.require(name in possible, f"lacks the operands for the result '{name}'")
        return [possible[name] for name in self.result_names]

    def require_together(self, *ports: str) -> None:
        given = [port in self.given_ports for port in ports]
        self.require(all(given) or not any(given), f"takes {', '.join(ports)} together or not at all")

    def require_scalars(self, *ports: str) -> None:
        for port, tensor in self.tensors.items():
            fits = port not in ports or tensor.shape == (1,) * self.inputs[0].rank
            self.require(fits, f"{port} must be one number, of rank {self.inputs[0].rank}, not {tensor}")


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
