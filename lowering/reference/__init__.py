"""Runs any level on the CPU through torch. It checks the compiler's numbers, and never stands in for a GPU run."""

from .executor import cpu_launchers, run

__all__ = ["cpu_launchers", "run"]
