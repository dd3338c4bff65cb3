"""What the kernels that sort, scan and count compute."""

from collections.abc import Sequence

import torch

from ...dialects.kernel import ordering
from .bodies import BodyRunner


def run_ordering(op: ordering.RowsOp, runner: BodyRunner, sizes: Sequence[int]) -> None:
    rows, columns = sizes[:2]
    first, second, *others = (region.block for region in op.regions)
    keys, *values = runner.run(first, (rows, columns))
    if isinstance(op, ordering.SortOp):
        assert columns <= op.width and sizes[2] <= (op.rounds or columns), "a row must fit its threads"
        assert ((keys >> op.key_bits - 1) + 1 >> 1 == 0).all(), "a key has more bits than it may"
        order = keys.argsort(dim=1, stable=True)[:, : sizes[2]]
        runner.run(second, order.shape, values[0].gather(1, order), order)
    elif isinstance(op, ordering.ScanOp):
        scan = torch.cumsum if op.combine.startswith("add") else torch.cumprod
        runner.run(second, (rows, columns), scan(keys, 1, dtype=keys.dtype))
    elif isinstance(op, ordering.HistogramOp):
        runner.run(second, (rows, op.bins), _counts(keys, op.bins))
    else:
        assert isinstance(op, ordering.DistributeOp)
        parts, span = sizes[2:4]
        assert parts * span >= columns, "the parts must cover a row"
        counts = _counts(
            torch.constant_pad_nd(keys, (0, parts * span - columns), -1).reshape(rows, parts, span), op.bins
        )
        for given in others[1:]:
            assert torch.equal(runner.run(given, counts.shape)[0], counts), "the counts are not those of the keys"
        runner.run(second, (rows, columns), keys.argsort(dim=1, stable=True).argsort(1))
        totals = counts.sum(1, dtype=torch.int32)
        runner.run(others[0], totals.shape, totals, totals.cumsum(1, dtype=torch.int32))


def _counts(keys: torch.Tensor, bins: int) -> torch.Tensor:
    table = torch.zeros(*keys.shape[:-1], bins + 1, dtype=torch.int32)
    return table.scatter_add_(-1, keys.long() + 1, torch.ones_like(keys))[..., 1:]
