"""The errors that loading and running raise."""


class RunError(Exception):
    """Anything that stops a plan from loading or running."""


class ArgumentError(RunError):
    """A call's arguments are not those that the plan was compiled for."""


class ArtifactError(RunError):
    """A file is damaged, or is not for this version or this machine."""


class MissingDependencyError(RunError):
    """The GPU, its driver or a library is missing or too old."""


class DeclinedError(RunError):
    """cuDNN has no plan for a graph, or a kernel failed its check, so a step's next alternative must."""


class DeclinedWarning(UserWarning):
    """A step runs on a slower alternative, because its first was declined."""
