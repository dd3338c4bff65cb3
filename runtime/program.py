"""A plan as plain data, and that plan at one set of sizes.

    target      the GPU architecture
    symbols     name, divisor, lower, upper, hint;
                `source` is [argument, "value" | "shape" | "strides", axis, factor, constant]
    sizes       polynomials, [[factor, atom, ...], ...]; an atom is a name, or ["floordiv" | "max", size, size].
                Anywhere else, {"$": n} stands for the value of size n
    assumes     {"size", "text"}; a call that makes one of these sizes negative is refused
    arguments   {"size"}, or a tensor {"dtype", "shape", "strides", "align", "bytes" of an element}, whether it is
                "written", and whether it is one number on the host, passed "by_value"
    outputs     tensors to allocate
    arena       bytes of temporary memory
    steps       each a list of alternatives {"scratch", "launches"}; a launch is {"callee", "buffers", "sizes", ...}
    returns     {"size"}, or a buffer
    callees     by name: a "kernel" with its "key", "limits" on its first sizes, and the pairs of buffers that it
                reads and writes "in_step"; a "backend" graph; or an "aten" program

A buffer is a tensor "offset" bytes into allocation number "base": the arguments come first, then the outputs, then
the arena, which the chosen alternative's scratch memory follows.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import ArgumentError, DeclinedError, DeclinedWarning
from .kernels import KernelBinary

Json = dict[str, Any]
_WORKSPACE_ALIGNMENT = 256


@dataclass(frozen=True)
class Program:
    plan: Json
    kernels: Mapping[str, KernelBinary]
    """By key."""


@dataclass(slots=True)
class Call:
    """What differs from one call to the next, by allocation."""

    addresses: Sequence[int]
    owners: Sequence[Any]
    stream: int
    workspace: int


@dataclass(frozen=True)
class Launcher:
    run: Callable[[Call], None]
    kind: str
    workspace: int = 0
    reads_host: bool = False
    """Whether it takes a number by value, which a replayed CUDA graph would not read again."""


Prepare = Callable[[Json, Json], Launcher]
"""Makes a launch of a callee ready, or raises `DeclinedError`."""


def symbol_values(sources: Iterable[Sequence[Any]], arguments: Sequence[Any]) -> tuple[int, ...]:
    values: list[int] = []
    for position, part, axis, factor, constant in sources:
        argument = arguments[position]
        size = argument if part == "value" else argument.shape[axis] if part == "shape" else argument.stride(axis)
        values.append((size - constant) // factor)
    return tuple(values)


def _evaluate(terms: list[Any], symbols: Mapping[str, int]) -> int:
    def atom_value(atom: Any) -> int:
        if isinstance(atom, str):
            return symbols[atom]
        left, right = _evaluate(atom[1], symbols), _evaluate(atom[2], symbols)
        return left // right if atom[0] == "floordiv" else max(left, right)

    return sum(factor * math.prod(map(atom_value, atoms)) for factor, *atoms in terms)


class Binding:
    """A plan with its symbols given values and an alternative chosen for each step."""

    def __init__(self, plan: Json, values: Sequence[int]) -> None:
        for symbol, value in zip(plan["symbols"], values, strict=True):
            if not symbol["lower"] <= value <= symbol["upper"] or value % symbol["divisor"]:
                argument, part, axis = symbol["source"][:3]
                multiple = f", in multiples of {symbol['divisor']}" if symbol["divisor"] > 1 else ""
                allowed = f"from {symbol['lower']} to {symbol['upper']}{multiple}"
                raise ArgumentError(
                    f"argument {argument}: {part}[{axis}] makes {symbol['name']} {value}, and it must be {allowed}"
                )
        named = {symbol["name"]: value for symbol, value in zip(plan["symbols"], values, strict=True)}
        self.plan, self._sizes = plan, [_evaluate(size, named) for size in plan["sizes"]]
        for assumption in self.resolve(plan["assumes"]):
            if assumption["size"] < 0:
                given = ", ".join(f"{name} = {value}" for name, value in named.items())
                raise ArgumentError(f"the program was not exported for {given}; it assumes {assumption['text']}")
        self.arguments: list[Json] = self.resolve(plan["arguments"])
        self.outputs: list[Json] = self.resolve(plan["outputs"])
        self.returns: list[Json] = self.resolve(plan["returns"])
        self.launchers: list[Launcher] = []
        self.launches: list[Json] = []
        self.workspace_offset = self.memory = 0

    @staticmethod
    def at_hints(plan: Json) -> "Binding":
        return Binding(plan, [symbol["hint"] for symbol in plan["symbols"]])

    def resolve(self, data: Any) -> Any:
        if not self._sizes:
            return data
        if type(data) is dict:
            return self._sizes[data["$"]] if "$" in data else {key: self.resolve(value) for key, value in data.items()}
        return [self.resolve(item) for item in data] if type(data) is list else data

    def choose(self, prepare: Prepare) -> None:
        callees: dict[str, Json] = {}

        def ready(launch: Json) -> Launcher:
            name = launch["callee"]
            if name not in callees:
                callees[name] = self.resolve(self.plan["callees"][name])
            launch = self.resolve(launch)
            for (size, limit), value in zip(callees[name].get("limits", ()), launch["sizes"], strict=False):
                if value > limit:
                    raise ArgumentError(
                        f"{launch['label']} gets {size} = {value}, and takes up to {limit}; split the call"
                    )
            try:
                return prepare(callees[name], launch)
            except DeclinedError as error:
                who = "cuDNN" if callees[name]["kind"] == "backend" else "cudnnc"
                raise DeclinedError(f"{who} declined {launch['label']}: {error}") from None

        chosen = [self._first_ready(step, ready) for step in self.plan["steps"]]
        self.launchers = [launcher for _, launchers in chosen for launcher in launchers]
        self.launches = [launch for alternative, _ in chosen for launch in alternative["launches"]]
        used = self.resolve(self.plan["arena"]) + max((self.resolve(own["scratch"]) for own, _ in chosen), default=0)
        self.workspace_offset = -(-used // _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
        self.memory = self.workspace_offset + max((launcher.workspace for launcher in self.launchers), default=0)

    def _first_ready(self, step: list[Json], ready: Callable[[Json], Launcher]) -> tuple[Json, list[Launcher]]:
        reasons: list[str] = []
        for alternative in step:
            try:
                launchers = [ready(launch) for launch in alternative["launches"]]
            except DeclinedError as error:
                launch = alternative["launches"][0]
                reasons.append(f"{launch['location'] or 'the graph'}: {error}")
                continue
            for reason in reasons:
                warnings.warn(f"{reason}. The next engine runs it instead", DeclinedWarning, stacklevel=2)
            return alternative, launchers
        raise DeclinedError(f"{'; '.join(reasons)}. No other engine takes it")
