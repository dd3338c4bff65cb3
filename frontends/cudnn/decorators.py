"""`cudnn.graph`, `cudnn.jit` and `cudnn.graph_cache`."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .description import Tensor
from .enums import data_type, heur_mode
from .pygraph import pygraph

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextmanager
def graph(
    handle: Any,
    name: str = "cudnn_graph",
    io_data_type: Any = data_type.HALF,
    intermediate_data_type: Any = data_type.FLOAT,
    compute_data_type: Any = data_type.FLOAT,
    **graph_kwargs: Any,
) -> Iterator[tuple[pygraph, list[Tensor]]]:
    """Gives a new graph, and an empty list in which to gather the tensors that `jit` should number."""
    yield pygraph(name, io_data_type, intermediate_data_type, compute_data_type, handle, **graph_kwargs), []


def jit(
    heur_modes: heur_mode | Sequence[heur_mode] = heur_mode.A, **_: Any
) -> Callable[
    [Callable[_Arguments, tuple[pygraph, Iterable[Tensor]]]], Callable[_Arguments, tuple[pygraph, list[int]]]
]:
    """Makes a function that returns a graph and tensors return the built graph and their uids.

    Further keywords have no effect, as in Frontend.
    """
    modes = [heur_modes] if isinstance(heur_modes, heur_mode) else list(heur_modes)

    def decorate(
        describe: Callable[_Arguments, tuple[pygraph, Iterable[Tensor]]],
    ) -> Callable[_Arguments, tuple[pygraph, list[int]]]:
        @wraps(describe)
        def build(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> tuple[pygraph, list[int]]:
            described, tensors = describe(*args, **kwargs)
            if not described.get_execution_plan_count():
                described.build(modes)
            return described, [tensor.uid for tensor in tensors]

        return build

    return decorate


def graph_cache(
    key_fn: Callable[..., Hashable], maxsize: int = 256
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Keeps a function's results by `key_fn` of its arguments. The oldest goes first, however recently it was used."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        kept, lock, absent = dict[Hashable, Any](), threading.Lock(), object()

        @wraps(function)
        def look_up(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            key = key_fn(*args, **kwargs)
            result: Any = kept.get(key, absent)
            if result is absent:
                result = function(*args, **kwargs)
                with lock:
                    kept[key] = result
                    if len(kept) > maxsize:
                        del kept[next(iter(kept))]
            return result

        return look_up

    return decorate
