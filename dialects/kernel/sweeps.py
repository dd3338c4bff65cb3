"""How often a loop's body goes along its row, and what it reads each time."""

from collections import Counter
from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from .. import scalar

ROW, COLUMN = 0, 1


class Sweeps:
    """Reductions that do not need each other share a sweep. The stores that depend on the column take the last."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.levels: list[list[scalar.ReduceOp]] = []
        self.depth: dict[SSAValue, int] = dict.fromkeys(block.args, 0)
        """How many levels must be done before a value is known."""
        self.along_row: set[SSAValue] = {block.args[COLUMN]}
        """The values that depend on the column."""
        for op in (op for op in block.ops if op.results):
            depth = max((self.depth[operand] for operand in op.operands), default=0)
            if isinstance(op, scalar.ReduceOp):
                self.levels += [[]] if depth == len(self.levels) else []
                self.levels[depth].append(op)
                depth += 1
            elif self.along_row.intersection(op.operands):
                self.along_row.add(op.results[0])
            self.depth[op.results[0]] = depth
        stores = [op for op in block.ops if isinstance(op, scalar.StoreOp)]
        self.row_stores = [op for op in stores if self.levels and op.operands[0] not in self.along_row]
        self.point_stores = [op for op in stores if op not in self.row_stores]

    def loads_of(self, readers: Iterable[Operation]) -> list[scalar.LoadOp]:
        """What these ops need once the reductions before them are known, in the body's order."""
        needed = {operand for op in readers for operand in op.operands}
        for op in reversed(self.block.ops):
            if needed.intersection(op.results) and not isinstance(op, scalar.ReduceOp):
                needed.update(op.operands)
        return [op for op in self.block.ops if isinstance(op, scalar.LoadOp) and op.result in needed]

    def repeated_loads(self, row_lanes: int) -> list[scalar.LoadOp]:
        """Those that several sweeps need, and that fill a vector. They are what shared memory keeps of a row."""
        counts = Counter(load for readers in (*self.levels, self.point_stores) for load in self.loads_of(readers))
        return [
            load
            for load, count in counts.items()
            if count > 1
            and load.result in self.along_row
            and self.depth[load.result] == 0
            and (load.row_access == "vector" if row_lanes > 1 else load.access != "uniform")
        ]
