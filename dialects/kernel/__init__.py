"""Level 3 for our own kernels: one op per template, with knobs as parameters and scalar bodies as regions.

A kernel is called with one address per buffer and then its sizes. It holds no size itself, so layers that differ only
in size share it. The first sizes are the template's, as listed in `leading_sizes`; the rest are the bodies'.
"""

from xdsl.ir import Dialect

from . import ordering
from .attention import AttentionOp
from .base import LARGEST_EXTENT, WARP, KernelOp
from .chain import ChainOp
from .gemm import AnyGemm, GemmOp, GemmsOp, arguments_of_parts
from .loop import LoopOp
from .matmul import MatmulOp

__all__ = ["KERNEL", "LARGEST_EXTENT", "WARP", "AnyGemm", "GemmOp", "GemmsOp", "KernelOp", "LoopOp", "MatmulOp"]
__all__ += ["AttentionOp", "ChainOp", "FamilyOp", "arguments_of_parts", "ordering"]

FamilyOp = AnyGemm | ChainOp | AttentionOp
"""The kernels that use one family's tensor cores."""

KERNEL = Dialect("kernel", [LoopOp, MatmulOp, GemmOp, GemmsOp, ChainOp, AttentionOp, *ordering.OPS])
