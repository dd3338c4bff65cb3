"""Lowers products in a row, with what comes before, between and after them, to `kernel.chain`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import BlockArgument, SSAValue

from ..dialects import cudnn, kernel
from ..dialects.cudnn.views import delinearize
from ..dialects.dispatch import DispatchOp
from ..dialects.kernel.chain import MOST_LANES
from ..dialects.sizes import Sizes, divisor, hint
from ..dialects.target import Target
from ..dialects.tensor import tensor_of
from ..dialects.tilings import PROVEN_FAMILIES
from ..passes.domain import Domain
from ..passes.engines.chain import form_of
from ..passes.engines.chain_form import chain_in
from ..passes.engines.gemm import factor_rule
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body, Guards
from .bodies.elements import Elements
from .calls import Lowered
from .gemm_kernels import outer_strides


class _ChainElements(Elements):
    """The body's arguments are the sums of `products`, which a chain needs only at the body's own point."""

    def __init__(
        self, body: Body, domain: Domain, buffer_of: Callable[[BlockArgument], int], products: Sequence[cudnn.MatmulOp]
    ) -> None:
        super().__init__(body, domain, buffer_of)
        self._sums = dict(zip(products, body.block.args[2:], strict=True))

    def place(self, shape: Sizes) -> Sizes:
        row, column = self.body.indices
        return (*delinearize(row, shape[:-1]), column)

    def own(self, value: SSAValue) -> SSAValue:
        return self.at(value, self.place(tensor_of(value).shape))

    def _compute(self, value: SSAValue, index: Sizes, guards: Guards) -> SSAValue:
        if not isinstance(op := value.owner, cudnn.MatmulOp):
            return super()._compute(value, index, guards)
        body, total = self.body, self._sums[op]
        if bias := op.port("bias"):
            total = body.op("addf", total, body.retype(self.at(bias, index), total.type))
        return body.convert(total, op.output.dtype)


def lower_chain(dispatch: DispatchOp, target: Target) -> Lowered:
    chain = chain_in(dispatch.block)
    assert chain, "the engine has accepted it"
    weights = [weight.index for op in chain.products if isinstance(weight := op.operands[1], BlockArgument)]
    order = [*weights, *(position for position in range(len(dispatch.operands)) if position not in weights)]
    operands = [dispatch.operands[position] for position in order]
    arguments = Arguments([tensor_of(value) for value in (*operands, *dispatch.results)], [*chain.extents[::2]])
    k_major: list[bool] = []
    for op, weight in zip(chain.products, arguments.buffers, strict=False):
        rule = factor_rule(op, 1)
        fast = rule.fast_axis(weight)
        assert fast is not None, "assign-layouts leaves every weight in a layout that TMA can read"
        k_major.append(fast == rule.fast[0])
        arguments.sizes.append(outer_strides(weight, fast)[0])

    m, *widths = chain.extents
    lanes = tuple(math.gcd(divisor(width), most) for width, most in zip(widths, MOST_LANES, strict=True))
    domain = Domain.around(chain.reductions[0]) if chain.reductions else Domain(chain.firsts[0].inputs[0].shape)
    prologue, middle, epilogue = (
        _ChainElements(
            Body(arguments, (m, width), count, [builtin.f32] * len(products)),
            domain,
            lambda argument: order.index(argument.index),
            products,
        )
        for width, count, products in zip(widths, lanes, ((), chain.firsts, (chain.second,)), strict=True)
    )
    prologue.body.define(domain.point, prologue.place(domain.shape))
    blocks = [
        own.body.finish(own.body.to_stored(own.own(op.operands[0]), op.inputs[0].dtype))
        for own, op in ((prologue, chain.firsts[0]), (middle, chain.second))
    ]
    epilogue.body.converts_float8 = True
    for buffer, value in enumerate(returned(dispatch.block), len(operands)):
        epilogue.body.store(buffer, epilogue.place(tensor_of(value).shape), epilogue.own(value))

    given: dict[str, Any] = dict(dispatch.knobs)
    tiling = replace(form_of(chain, target), **given)
    tiling = replace(tiling, pingpong=given.get("pingpong", tiling.family == "sm90" and tiling.groups == 2))
    op = kernel.ChainOp.make(
        (),
        (),
        [*blocks, epilogue.body.finish()],
        buffers=tuple(tensor.dtype for tensor in arguments.buffers),
        sizes=len(arguments.sizes),
        k_major=tuple(k_major),
        body_lanes=lanes,
        ragged=divisor(widths[1]) % tiling.chunk != 0,
        example=() if tiling.family in PROVEN_FAMILIES else tuple(map(hint, arguments.sizes)),
        **asdict(tiling if "stages" in given else tiling.with_most_stages()),
    )
    return Lowered(op, operands, tuple(arguments.sizes))
