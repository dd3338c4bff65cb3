"""The template for products in a row: what it takes, and with which tiling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from xdsl.ir import Operation

from ...dialects import cudnn
from ...dialects.dtypes import BF16, F16
from ...dialects.kernel import LARGEST_EXTENT
from ...dialects.kernel.chain import MOST_GROUPS, WIDEST, ChainTiling
from ...dialects.sizes import hint
from ...dialects.target import Target
from ...dialects.tensor import tensor_of
from ...dialects.tilings import SHARED_BYTES
from ..rewriting import returned
from .base import LAUNCH_SECONDS, Capabilities, Engine, Offer, Refusal, work_of
from .chain_costs import Problem, estimate_seconds
from .chain_form import Chain, chain_in
from .gemm import factor_rule
from .layout_rules import LayoutRule

_CHUNKS, _GROUPS = (32, 64, 96, 128), range(1, MOST_GROUPS + 1)
_NORM_WORK = 6


class ChainEngine(Engine):
    """It takes no op by itself. `passes.chains` offers it whole dispatches."""

    name = "chain"
    capabilities = Capabilities(ops=(), dtypes=(BF16, F16), families=tuple(SHARED_BYTES))

    def offer(self, anchor: Operation, target: Target, fused: Sequence[Operation] = ()) -> Offer | Refusal:
        reasons = tuple(self.objections(anchor, target))
        return Refusal(reasons) if reasons else self.configure(anchor, target, fused)

    def objections(self, anchor: Operation, target: Target) -> Iterator[str]:
        chain = anchor.parent and chain_in(anchor.parent)
        if not chain:
            yield "needs products in a row, with only pointwise ops between and after them"
        elif target.family is None:
            yield f"needs a GPU of the family {' or '.join(SHARED_BYTES)}, and the target is {target.arch}"
        elif {tensor.dtype for op in chain.products for tensor in op.inputs[:2]} not in ({BF16}, {F16}):
            yield "takes factors that are all bf16, or all f16"
        elif not all(isinstance(width, int) and 0 < width <= WIDEST for width in chain.extents[1::2]):
            yield f"takes fixed input and output widths of up to {WIDEST}"
        elif max(map(hint, chain.extents)) > LARGEST_EXTENT:
            yield f"takes sizes up to {LARGEST_EXTENT}"
        elif not _tilings_for(chain, target):
            yield "has no room for these widths"

    def configure(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> Offer:
        return self.offers(anchor, target, fused)[0]

    def offers(self, anchor: Operation, target: Target, fused: Sequence[Operation]) -> list[Offer]:
        chain = anchor.parent and chain_in(anchor.parent)
        assert chain
        problem = _problem_of(chain)
        offers = (
            Offer(
                LAUNCH_SECONDS + estimate_seconds(tiling, problem, target),
                (("chunk", tiling.chunk), ("groups", tiling.groups)),
            )
            for tiling in _tilings_for(chain, target)
        )
        return sorted(offers, key=lambda offer: offer.seconds)

    def operand_rule(self, anchor: Operation, op: Operation, position: int) -> LayoutRule | None:
        return factor_rule(op, position) if isinstance(op, cudnn.MatmulOp) and position == 1 else None


def form_of(chain: Chain, target: Target) -> ChainTiling:
    """What the ops and the target decide."""
    assert target.family
    _, k, _, n = chain.extents
    return ChainTiling(target.family, len(chain.firsts), hint(k), hint(n))


def _tilings_for(chain: Chain, target: Target) -> list[ChainTiling]:
    form = form_of(chain, target)
    tilings = (replace(form, chunk=c, groups=g).with_most_stages() for c, g in product(_CHUNKS, _GROUPS))
    return [tiling for tiling in tilings if not any(tiling.problems())]


def _problem_of(chain: Chain) -> Problem:
    (m, _, hidden, _), block = map(hint, chain.extents), chain.block
    moved = sum(tensor_of(value).typical_bytes for value in (*block.args, *returned(block)))
    return Problem(m, hidden, tuple(sum(map(_work, ops)) for ops in chain.bodies()), moved)


def _work(op: Operation) -> int:
    """For each element of a row."""
    if isinstance(op, cudnn.MatmulOp):
        return len(op.given_ports)
    if isinstance(op, cudnn.NormOp | cudnn.SoftmaxOp):
        return _NORM_WORK
    return 1 if isinstance(op, cudnn.RowOp) else work_of(op) * (tensor_of(op.results[0]).shape[-1:] != (1,))
