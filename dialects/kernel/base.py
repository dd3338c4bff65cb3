"""What all kernels share: buffers, sizes, and the rules that a scalar body obeys."""

from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block

from .. import scalar
from ..dispatch import CalleeOp
from ..dtypes import F32, DType
from ..op import DTYPE, NATURAL, POSITIVE, Param

WARP = 32
LARGEST_EXTENT = 2**31 - 1024
"""Of a product's batch, m, n and k. Grids and TMA coordinates are 32 bits wide, and a tile may hang over the edge."""


class KernelOp(CalleeOp):
    leading_sizes: ClassVar[tuple[str, ...]] = ()
    has_reductions: ClassVar[bool] = False
    has_one_pass: ClassVar[bool] = False
    has_amax: ClassVar[bool] = False
    buffers = Param(DTYPE.tuple())
    sizes = Param(NATURAL)
    lanes = Param(POSITIVE, 1)

    @property
    def buffer_count(self) -> int:
        return len(self.buffers)

    def check(self) -> None:
        self.require(self.sizes >= len(self.leading_sizes), f"its sizes start with {', '.join(self.leading_sizes)}")
        self.require(self.lanes in (1, 2, 4, 8, 16), "'lanes' is a power of two up to 16")
        self.require(all(map(scalar.can_store, self.buffers)), "cannot compute on an opaque dtype")

    def check_body(self, block: Block, indices: int, extra: list[Attribute], yields: list[DType]) -> None:
        signature = [builtin.i64] * indices + extra
        self.require(list(block.arg_types) == signature, f"a body takes ({', '.join(map(str, signature))})")
        end, yielded = block.last_op, [scalar.stored_type(dtype) for dtype in yields]
        ends_well = isinstance(end, scalar.YieldOp) and list(end.operand_types) == yielded
        self.require(ends_well, f"a body ends in scalar.yield({', '.join(map(str, yielded))})")
        for op in block.ops:
            if isinstance(op, scalar.SizeOp):
                op.require(op.slot < self.sizes, f"the kernel has {self.sizes} sizes")
            elif isinstance(op, scalar.MemoryOp | scalar.ImmediateOp):
                op.require(op.buffer < len(self.buffers), f"the kernel has {len(self.buffers)} buffers")
                moved = op.operands[1] if isinstance(op, scalar.StoreOp) else op.result
                dtype = self.buffers[op.buffer]
                op.require(moved.type == scalar.stored_type(dtype), f"buffer {op.buffer} holds {dtype}")
                is_amax = isinstance(op, scalar.StoreOp) and op.combine == "amax"
                op.require(not is_amax or (self.has_amax and dtype == F32), f"{self.name} has no amax of {dtype}")
            elif isinstance(op, scalar.ReduceOp):
                op.require(self.has_reductions, f"{self.name} has no reductions")
                op.require(self.has_one_pass or op.combine not in scalar.ONE_PASS, f"{self.name} has no {op.combine}")
