"""The PyTorch frontend: `torch.compile(backend="cudnnc")`, `compile` and `explain`."""

from .api import CompiledModule, backend, compile, explain

__all__ = ["CompiledModule", "backend", "compile", "explain"]
