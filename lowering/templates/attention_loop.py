"""What a family adds to the attention template."""

from cutlass import cute

from .attention_block import Block
from .chain_products import GroupProducts, Products, WarpProducts
from .tracing import Value


class MainLoop:
    """As it stands, for the families in which each warpgroup multiplies by itself."""

    def __init__(self, block: Block) -> None:
        self.op, self.block = block.op, block

    def begin(self) -> None:
        """All threads. They leave together, with every barrier ready."""
        cute.arch.sync_threads()

    def issue(self) -> None:
        """In the warps beside the loader."""

    def products(self, top: Value) -> Products:
        """Of a consumer warp."""
        family = GroupProducts if self.op.family == "sm90" else WarpProducts
        return family(self.op, self.block.placed[0], [self.block.placed[1], self.block.values], top)

    def end(self) -> None:
        """All threads."""
