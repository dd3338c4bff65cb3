"""Scans rows of any length, a span at a time. Each thread takes neighbouring elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from cutlass import Int64

from ...dialects import scalar
from ...dialects.kernel import ordering
from . import tracing
from .evaluator import Point
from .ordering import SharedRowsTemplate, column_at, combiner, scan_threads, store_all
from .tracing import Value, pack, select, splat, unpack


class ScanTemplate(SharedRowsTemplate):
    def __init__(self, op: ordering.ScanOp, chained: bool) -> None:
        super().__init__(op, chained)
        self.op = op

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (terms, results), columns = self.op, self.bodies(addresses, sizes), sizes[1]
        row, row_inside, part = self.place(sizes[0])
        kind, combine = tracing.scalar_type(str(scalar.stored_type(op.dtype))), combiner(op.combine)
        identity = tracing.constant(int(op.combine.startswith("mul")), kind)

        def span(start: Int64, carried: Value) -> list[Value]:
            firsts = [start + Int64((part * op.unroll + step) * op.lanes) for step in range(op.unroll)]
            places = [(column_at(first, columns, op.lanes), first < columns) for first in firsts]
            elements = [
                select(inside, element, identity)
                for lanes, inside in places
                for element in unpack(splat(terms.value(terms.yielded[0], Point((row, lanes))), op.lanes))
            ]
            own = list(accumulate(elements, combine))
            before, total = scan_threads(own[-1], combine, identity, op.row_threads, op.threads)
            before = combine(carried, before)
            scanned = [combine(before, each) for each in own]
            points = [
                (Point((row, lanes, pack(scanned[step * op.lanes :][: op.lanes]))), row_inside & inside)
                for step, (lanes, inside) in enumerate(places)
            ]
            store_all(results, points, op.lanes)
            return [combine(carried, total)]

        self.await_previous_kernel()
        tracing.loop(0, columns, op.row_threads * op.unroll * op.lanes, [identity], span)
