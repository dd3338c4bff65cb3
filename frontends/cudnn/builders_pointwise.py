"""`pygraph`'s pointwise operations."""

from collections.abc import Callable
from typing import Any

from .description import Tensor
from .nodes import NodeBuilder, Operand, only_output


def _add(
    graph: NodeBuilder, builder: str, mode: str, operands: list[Operand], name: str, *rest: Any, **more: Any
) -> Tensor:
    inputs = {f"IN_{position}": operand for position, operand in enumerate(operands)}
    return only_output(graph._node(builder, "POINTWISE", name, inputs, ["OUT_0"], *rest, mode=mode, **more))


def _unary(builder: str, suffix: str = "") -> Callable[..., Tensor]:
    def add(self: NodeBuilder, input: Operand, compute_data_type: Any = None, name: str = "") -> Tensor:
        return _add(self, builder, builder.upper() + suffix, [input], name, compute_data_type)

    return add


def _arithmetic(builder: str) -> Callable[..., Tensor]:
    def add(self: NodeBuilder, a: Operand, b: Operand, compute_data_type: Any = None, name: str = "") -> Tensor:
        return _add(self, builder, builder.upper(), [a, b], name, compute_data_type)

    return add


def _binary(builder: str) -> Callable[..., Tensor]:
    def add(
        self: NodeBuilder, input0: Operand, input1: Operand, compute_data_type: Any = None, name: str = ""
    ) -> Tensor:
        return _add(self, builder, builder.upper(), [input0, input1], name, compute_data_type)

    return add


def _comparison(builder: str) -> Callable[..., Tensor]:
    def add(
        self: NodeBuilder, input: Operand, comparison: Operand, compute_data_type: Any = None, name: str = ""
    ) -> Tensor:
        return _add(self, builder, builder.upper(), [input, comparison], name, compute_data_type)

    return add


def _backward(activation: str) -> Callable[..., Tensor]:
    def add(self: NodeBuilder, loss: Operand, input: Operand, compute_data_type: Any = None, name: str = "") -> Tensor:
        return _add(self, f"{activation}_backward", f"{activation.upper()}_BWD", [loss, input], name, compute_data_type)

    return add


def _clips(slope: float | None, lower: float | None = None, upper: float | None = None) -> dict[str, Any]:
    return {"relu_lower_clip_slope": slope, "relu_lower_clip": lower, "relu_upper_clip": upper}


class PointwiseBuilders(NodeBuilder):
    abs, ceil, cos, erf, exp, floor = map(_unary, ("abs", "ceil", "cos", "erf", "exp", "floor"))
    identity, log, logical_not, neg = map(_unary, ("identity", "log", "logical_not", "neg"))
    reciprocal, rsqrt, sin, sqrt, tan = map(_unary, ("reciprocal", "rsqrt", "sin", "sqrt", "tan"))
    elu, gelu, gelu_approx_tanh = (_unary(each, "_FWD") for each in ("elu", "gelu", "gelu_approx_tanh"))
    sigmoid, softplus, tanh = (_unary(each, "_FWD") for each in ("sigmoid", "softplus", "tanh"))
    add, add_square, div, mul, sub = map(_arithmetic, ("add", "add_square", "div", "mul", "sub"))
    logical_and, logical_or = map(_arithmetic, ("logical_and", "logical_or"))
    max, min, mod, pow = map(_binary, ("max", "min", "mod", "pow"))
    cmp_eq, cmp_neq, cmp_gt = map(_comparison, ("cmp_eq", "cmp_neq", "cmp_gt"))
    cmp_ge, cmp_lt, cmp_le = map(_comparison, ("cmp_ge", "cmp_lt", "cmp_le"))
    elu_backward, gelu_backward, gelu_approx_tanh_backward = map(_backward, ("elu", "gelu", "gelu_approx_tanh"))
    sigmoid_backward, softplus_backward, tanh_backward = map(_backward, ("sigmoid", "softplus", "tanh"))

    def bias(self, input: Operand, bias: Operand, compute_data_type: Any = None, name: str = "") -> Tensor:
        return _add(self, "bias", "ADD", [input, bias], name, compute_data_type)

    def scale(self, input: Operand, scale: Operand, compute_data_type: Any = None, name: str = "") -> Tensor:
        return _add(self, "scale", "MUL", [input, scale], name, compute_data_type)

    def binary_select(
        self, input0: Operand, input1: Operand, mask: Operand, compute_data_type: Any = None, name: str = ""
    ) -> Tensor:
        return _add(self, "binary_select", "BINARY_SELECT", [input0, input1, mask], name, compute_data_type)

    def gen_index(self, input: Operand, axis: int, name: str = "", compute_data_type: Any = None) -> Tensor:
        return _add(self, "gen_index", "GEN_INDEX", [input], name, compute_data_type, axis=axis)

    def relu(
        self,
        input: Operand,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        clips = _clips(negative_slope, lower_clip, upper_clip)
        return _add(self, "relu", "RELU_FWD", [input], name, compute_data_type, **clips)

    def relu_backward(
        self,
        loss: Operand,
        input: Operand,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        clips = _clips(negative_slope, lower_clip, upper_clip)
        return _add(self, "relu_backward", "RELU_BWD", [loss, input], name, compute_data_type, **clips)

    def leaky_relu(
        self, input: Operand, negative_slope: float, name: str = "", compute_data_type: Any = None
    ) -> Tensor:
        return _add(self, "leaky_relu", "RELU_FWD", [input], name, compute_data_type, **_clips(negative_slope))

    def leaky_relu_backward(
        self, loss: Operand, input: Operand, negative_slope: float, name: str = "", compute_data_type: Any = None
    ) -> Tensor:
        clips = _clips(negative_slope)
        return _add(self, "leaky_relu_backward", "RELU_BWD", [loss, input], name, compute_data_type, **clips)

    def swish(
        self, input: Operand, swish_beta: float | None = None, name: str = "", compute_data_type: Any = None
    ) -> Tensor:
        return _add(self, "swish", "SWISH_FWD", [input], name, compute_data_type, swish_beta=swish_beta)

    def swish_backward(
        self,
        loss: Operand,
        input: Operand,
        swish_beta: float | None = None,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        return _add(self, "swish_backward", "SWISH_BWD", [loss, input], name, compute_data_type, swish_beta=swish_beta)
