"""Two products in a row. Each warpgroup takes 64 rows through both, a chunk of the hidden width at a time.

One warp feeds all groups with the weights, through a ring for each product. Weights that fit in the rings are loaded
once, and stay. While one group evaluates a body, the others have the tensor cores. A round is one tile for each group.
"""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ...dialects import kernel
from ...dialects.kernel.chain import FEEDER_REGISTERS, GROUP_ROWS
from . import tracing
from .chain_bodies import WarpRows
from .chain_products import PIECE, Factor, GroupProducts, Placed, WarpProducts
from .ring import Position, Ring
from .tiles import ELEMENTS, matrices
from .tracing import Launch, Template, Value, ceil_div, lesser, select, when
from .warpgroups import GROUP_THREADS, GROUP_WARPS, Turns


def _weight_factors(op: kernel.ChainOp) -> list[Factor]:
    shapes = [*[(op.chunk, op.tiling.tile_k)] * op.firsts, (op.tiling.tile_n, op.chunk)]
    return [Factor(op.buffers[0], *shape, major, op.stages) for shape, major in zip(shapes, op.k_major, strict=True)]


class _Block:
    """One thread block's shared memory and schedule. Tiles of rows go to all blocks before any gets a second."""

    def __init__(self, op: kernel.ChainOp, sizes: Sequence[Int64]) -> None:
        self.op, self.weights = op, list[Placed]()
        free = cute.arch.get_dyn_smem(cutlass.Int8, alignment=1024)
        for factor in _weight_factors(op):
            self.weights.append(Placed(factor, free))
            free += factor.stage_bytes * op.stages
        self._rooms, self._room_bytes = free, GROUP_ROWS * op.tiling.row_bytes
        barriers = cute.recast_ptr(free + op.groups * self._room_bytes, dtype=Int64)
        self.first_ring, self.second_ring = self.rings = [
            Ring(
                barriers + 2 * op.stages * number,
                op.stages,
                op.groups * GROUP_WARPS,
                1,
                has_readers=op.family != "sm90",
            )
            for number in range(2)
        ]
        self.tiles, self.chunks = ceil_div(Int32(sizes[0]), GROUP_ROWS), ceil_div(Int32(sizes[1]), op.chunk)
        self.resident = self.chunks <= op.stages
        self.blocks = Int32(cute.arch.grid_dim()[0])
        self.step = self.blocks * op.groups

    def room(self, group: Int32) -> Placed:
        pointer = self._rooms + cute.assume(group * self._room_bytes, divby=self._room_bytes)
        return Placed(Factor(self.op.buffers[0], GROUP_ROWS, self.op.tiling.tile_k, k_major=True, stages=1), pointer)

    def first_tile(self, group: Value) -> Int32:
        return Int32(cute.arch.block_idx()[0]) + group * self.blocks

    def rounds(self, group: Value) -> Int32:
        return ceil_div(self.tiles - self.first_tile(group), self.step)

    def rewound(self, at: Position) -> Position:
        """Where a round starts. Resident stages stay full, and nothing waits for their releases."""
        return Position(*(Int32(select(self.resident, Int32(0), each)) for each in at))


class ChainTemplate(Template):
    def __init__(self, op: kernel.ChainOp, chained: bool) -> None:
        super().__init__(chained)
        self.op = op

    def host(self, addresses: Sequence[Int64], sizes: Sequence[Int64], sm_count: Int32) -> Launch:
        op, (m, hidden), described = self.op, sizes[:2], list[tuple[Any, Any]]()
        for buffer, factor in enumerate(_weight_factors(op)):
            extents = (hidden, Int64(op.k), Int64(1)) if buffer < op.firsts else (Int64(op.n), hidden, Int64(1))
            strides = sizes[len(op.leading_sizes) + buffer], Int64(0)
            tensor = matrices(ELEMENTS[factor.dtype], addresses[buffer], extents, strides, not factor.k_major)
            stage, box = cute.slice_(factor.layout(), (None, None, 0)), (factor.rows, factor.depth)
            atom, tiles = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), tensor, stage, box)
            described.append((atom, tiles))
        blocks, threads = lesser(ceil_div(Int32(m), GROUP_ROWS), sm_count), (op.groups + 1) * GROUP_THREADS
        return Launch(blocks, threads, extra=(described,), shared_bytes=op.tiling.shared_bytes, blocks_per_sm=1)

    def device(self, addresses: Sequence[Int64], sizes: Sequence[Int64], *extra: Any) -> None:
        op, (described,) = self.op, extra
        block, warp = _Block(op, sizes), Int32(cute.arch.make_warp_uniform(cute.arch.warp_idx()))
        with when(warp == 0):
            for atom, _ in described:
                cpasync.prefetch_descriptor(atom)
        for number, ring in enumerate(block.rings, 1):
            with when(warp == number):
                ring.initialise()
        cute.arch.sync_threads()
        self.await_previous_kernel()

        def feed() -> None:
            if op.groups > 1:
                cute.arch.setmaxregister_decrease(FEEDER_REGISTERS)
            with when(warp == 0):
                _load_weights(block, described)

        def consume() -> None:
            if op.groups > 1:
                cute.arch.setmaxregister_increase(op.tiling.registers)
            _Consumer(block, warp - GROUP_WARPS, addresses, sizes).run()

        tracing.either(warp < GROUP_WARPS, feed, consume)


def _load_weights(block: _Block, described: Sequence[tuple[Any, Any]]) -> None:
    copies: list[tuple[Factor, Any, Any, Any]] = []
    for weight, (atom, tensor) in zip(block.weights, described, strict=True):
        factor, along = weight.factor, (0, None, 0) if weight is block.weights[-1] else (None, 0, 0)
        both = weight.tensor(), cute.local_tile(tensor, (factor.rows, factor.depth), along)
        grouped = (cute.group_modes(each, 0, 2) for each in both)
        copies.append((factor, atom, *cpasync.tma_partition(atom, 0, cute.make_layout(1), *grouped)))

    def load_chunk(visit: Int32, at: Position) -> Position:
        """The last goes first: only it can be ragged, and the consumers' first visit stands before their loop."""
        chunk = Int32(select(visit == 0, block.chunks, visit)) - 1
        for ring, own in zip(block.rings, (copies[:-1], copies[-1:]), strict=True):
            ring.await_empty(at)
            ring.expect(at, sum(factor.stage_bytes for factor, *_ in own))
            for _, atom, stages, boxes in own:
                cute.copy(atom, boxes[None, chunk], stages[None, at.stage], tma_bar_ptr=ring.full + at.stage)
        return block.first_ring.next(at)

    rounds = Int32(select(block.resident, Int32(1), block.rounds(0)))
    Position.first().through(0, rounds, 1, lambda _, at: at.through(0, block.chunks, 1, load_chunk))


class _Consumer:
    def __init__(self, block: _Block, warp: Int32, addresses: Sequence[Int64], sizes: Sequence[Int64]) -> None:
        self.op, self.block, self.addresses, self.sizes = block.op, block, addresses, sizes
        self.group, self.top = warp >> 2, (warp & (GROUP_WARPS - 1)) * PIECE
        self.room = block.room(self.group)
        kind = GroupProducts if self.op.family == "sm90" else WarpProducts
        self.products = kind(self.op, self.room, block.weights, self.top)
        self.turns = Turns(self.group, self.op.groups, self.op.pingpong)

    def run(self) -> None:
        block = self.block
        self.turns.begin()
        at = Position.first().through(block.first_tile(self.group), block.tiles, block.step, self._tile)
        with when(block.rounds(self.group) < block.rounds(0)):
            block.rewound(at).through(0, block.chunks, 1, self._let_pass)
            self._start(None, None)

    def _let_pass(self, _: Int32, at: Position) -> Position:
        """The first group has one more tile."""
        self._start(None, None)
        for ring in self.block.rings:
            ring.await_full(at)
            ring.release(at.stage)
        return self.block.first_ring.next(at)

    def _start(self, first: Int32 | None, second: Int32 | None) -> None:
        with self.turns.own():
            if first is not None or second is not None:
                self.products.start(first, second)

    def _tile(self, number: Int32, at: Position) -> Position:
        """A chunk's second product starts together with the next one's first."""
        block, products, (first, second) = self.block, self.products, self.block.rings
        rows = WarpRows(self.op, self.addresses, self.sizes, self.room, self.top, number * GROUP_ROWS)
        rows.write_rows()
        cute.arch.fence_proxy("async.shared", space="cta")
        self.turns.meet()
        at = block.rewound(at)
        first.await_full(at)
        self._start(at.stage, None)
        rows.prefetch(block.step * GROUP_ROWS)
        with rows.packing_hidden(products, block.chunks - 1, self.op.ragged):
            products.wait()
            first.release(at.stage)
        products.sums.fill(0.0)

        def visit(chunk: Int32, at: Position) -> Position:
            following = first.next(at)
            second.await_full(at)
            first.await_full(following)
            self._start(following.stage, at.stage)
            with rows.middle.scope(), rows.packing_hidden(products, chunk, ragged=False):
                products.wait()
                second.release(at.stage)
                first.release(following.stage)
            return following

        at = at.through(0, block.chunks - 1, 1, visit)
        second.await_full(at)
        self._start(None, at.stage)
        with rows.writing_results(products):
            products.wait()
            second.release(at.stage)
            self.turns.meet()  # the group's room changes from its rows to its sums
        return first.next(at)
