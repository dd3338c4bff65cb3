"""The support matrix, from the engines' own answers. `python -m cudnnc.frontends.support` prints it."""

import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..dialects import cudnn
from ..dialects.errors import UnsupportedError
from ..dialects.target import ARCHS, DEFAULT_CUDNN, Target
from ..passes import composites
from ..passes.attention import recognise_attention
from ..passes.domain import is_anchor
from ..passes.engines import ENGINES, Gate, errata, limits
from ..passes.engines.neutral import MOST_POOL_TAPS
from ..passes.gate import legalize
from ..passes.inference import InferLayoutsPass
from ..passes.simplify import simplify
from .cudnn import data_type, pygraph
from .cudnn.importer import import_graph
from .support_graphs import SAMPLES, Sample

COMMAND = "python -m cudnnc.frontends.support > docs/support.md"
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def _grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _module(sample: Sample, dtype: data_type) -> ModuleOp:
    graph = pygraph(io_data_type=dtype, compute_data_type=data_type.FLOAT)
    made = sample.build(graph)
    for output in filter(None, made if isinstance(made, list) else [made]):
        output.set_output(True)
    InferLayoutsPass().apply(Context(), module := import_graph(graph.description).module)
    return module


def _main_ops(module: ModuleOp) -> list[Operation]:
    """Those that choose an engine, to which the others are fused; or all, if there are none."""
    ops = [op for op in cudnn.function_of(module).block.ops if isinstance(op, cudnn.TensorOp)]
    anchors: list[Operation] = [op for op in ops if is_anchor(op)]
    return anchors or [op for op in ops if isinstance(op, cudnn.PointwiseOp)] or [*ops]


def _engines(module: ModuleOp, arch: str) -> str:
    module, gate = module.clone(), Gate(Target(arch))
    simplify(block := cudnn.function_of(module).block)
    recognise_attention(block)
    try:
        legalize(block, gate)
    except UnsupportedError:
        return "no"
    chosen = {gate.choose(op).engine.name for op in _main_ops(module)}
    return "no" if "aten" in chosen else " + ".join(name for name in ENGINES if name in chosen)


def _operations() -> str:
    rows: list[tuple[tuple[str, tuple[tuple[str, tuple[str, ...]], ...]], str]] = []
    for sample in SAMPLES:
        modules = {dtype: _module(sample, dtype) for dtype in sample.dtypes}
        answers = _grouped((tuple(_engines(module, a) for a in ARCHS), dtype.name) for dtype, module in modules.items())
        names = dict.fromkeys(f"`{op.name.removeprefix('cudnn.')}`" for op in _main_ops(modules[sample.dtypes[0]]))
        by_dtype = tuple((", ".join(dtypes), cells) for cells, dtypes in answers.items())
        rows.append(
            ((", ".join(names), by_dtype), f"`{sample.builder}`" + f" ({sample.variant})" * bool(sample.variant))
        )
    lines = [
        (", ".join(builders) * (not number), op * (not number), dtypes, cells)
        for (op, by_dtype), builders in _grouped(rows).items()
        for number, (dtypes, cells) in enumerate(by_dtype)
    ]
    columns = _grouped((tuple(line[3][position] for line in lines), arch) for position, arch in enumerate(ARCHS))
    return _table(
        ["Builder", "Becomes", "Data types", *map(", ".join, columns.values())],
        ([*line[:3], *(column[number] for column in columns)] for number, line in enumerate(lines)),
    )


def _ops_named(kinds: Iterable[type[Operation]]) -> str:
    kinds = tuple(kinds)
    if cudnn.TensorOp in kinds:
        return "any op"
    return ", ".join(f"`{op.name.removeprefix('cudnn.')}`" for op in cudnn.CUDNN.operations if issubclass(op, kinds))


def _version(parts: Iterable[int]) -> str:
    return ".".join(map(str, parts))


def _capabilities() -> str:
    rows = (
        (
            f"`{name}`",
            _ops_named(able.ops) or "two `matmul` in a row",
            ", ".join(map(str, able.dtypes or ["any"])),
            (", ".join(a for a in ARCHS if Target(a).family in able.families) if able.families else "all")
            + f", from cuDNN {_version(able.cudnn_from)}" * bool(able.cudnn_from),
        )
        for name, able in ((name, engine.capabilities) for name, engine in ENGINES.items() if name != "aten")
    )
    return _table(["Engine", "Ops", "Dtypes", "Targets"], rows)


def _limits() -> str:
    """Without those that the passes always rewrite away."""
    felt = (limit for limit in limits.LIMITS if "run simplify first" not in limit.text)
    groups = _grouped((_ops_named([limit.ops]), limit.text + " †" * limit.mendable) for limit in felt)
    return _table(
        ["Op", "cuDNN's limit"],
        ((ops * (not number), text) for ops, texts in groups.items() for number, text in enumerate(texts)),
    )


def _errata() -> str:
    rows = (
        (
            erratum.fault,
            ", ".join(erratum.archs),
            "; ".join(f"from {_version(first)}, fixed in {_version(after)}" for first, after in erratum.versions),
            "adjusts the lengths first, or else " * (erratum in errata.EMPTY_SEQUENCES)
            + ("leaves the faulty cuDNN engine out" if erratum.engines else "takes the op apart"),
        )
        for erratum in errata.ERRATA
    )
    return _table(["Fault", "Targets", "cuDNN", "What cudnnc does"], rows)


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def support_matrix() -> str:
    """As Markdown. It asks no GPU and no installed cuDNN, so it is the same on every machine."""
    parts = [
        "# Support matrix",
        f"<!-- Generated by `{COMMAND}`. -->",
        _paragraph(f"""**Only sm90 has run on hardware.** Every other column is what the compiler decides for that
            target. All assume cuDNN {DEFAULT_CUDNN}. To ask about a graph of your own, with no GPU, build it with
            `pygraph(sm_version=..., cudnn_version=...)` and call `explain()`."""),
        "## Operations",
        _paragraph("""Each cell names the [engines](engines.md) that get a graph of a model's size; smaller ones may go
            elsewhere. Attention is causal, with head dim 128. Two engines mean that the op is taken apart: the first
            gets its products, and attention then stores its scores. `FLOAT` products may round to TF32. 8-bit floats
            are widened first where no engine takes them as they are."""),
        _paragraph("""Whether cuDNN really has a plan is known only on the GPU. If it has none, our own engines run the
            op, unless it [needs cuDNN](#what-only-cudnn-runs). `pygraph` also offers cuDNN the graph as a whole."""),
        _operations(),
        "## Engines",
        _capabilities(),
        "## What cuDNN does not get",
        _paragraph("""Outside these limits an op is taken apart, or goes to our own engines. At a †, it is rewritten to
            fit; attention only if it is forward, in 16 bits, and has no lengths, block mask or `score_mod`."""),
        _limits(),
        "cuDNN accepts these cases and gets them wrong. Each is checked again against the library that is loaded.",
        _errata(),
        "## What only cuDNN runs",
        _paragraph("""An op cannot be taken apart beyond these limits, so it is refused unless cuDNN takes it. The one
            exception is ragged attention's forward pass, which the `attention` engine takes too."""),
        "\n".join(
            f"- {limit}" for limit in (*composites.LIMITS, f"a pooling window has at most {MOST_POOL_TAPS} elements")
        ),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(support_matrix(), end="")
