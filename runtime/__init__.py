"""Loads and launches a plan. It imports nothing else of the project, nor xdsl, nor cutlass; and torch only to run."""

from .artifact import Artifact, load
from .errors import ArgumentError, ArtifactError, MissingDependencyError, RunError

__all__ = ["ArgumentError", "Artifact", "ArtifactError", "MissingDependencyError", "RunError", "load"]
