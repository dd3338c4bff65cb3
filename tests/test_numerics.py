"""Every case of the suite through torch.compile, and without a GPU also after every pass."""

import warnings

import pytest
import torch
from suite import CASES
from suite.contract import assert_meets_contract, assert_same_strides, exact, on
from xdsl.context import Context

from cudnnc.dialects import legality, text
from cudnnc.dialects.errors import UnsupportedError
from cudnnc.dialects.target import Target
from cudnnc.frontends.fx import graphs
from cudnnc.lowering import pipeline, reference
from cudnnc.lowering.dispatches import LowerDispatchesPass
from cudnnc.lowering.memory import PlanMemoryPass
from cudnnc.runtime import driver
from cudnnc.runtime.errors import DeclinedWarning


@pytest.fixture
def compiled_graphs(monkeypatch):
    """(the imported module, its compiled graph, the arguments of its last call) for each graph."""
    seen = {}

    class Recording(graphs.CompiledGraph):
        def __init__(self, imported, *args):
            self.source = imported.module.clone()
            super().__init__(imported, *args)

        def __call__(self, inputs):
            seen[self] = list(self.with_constants(inputs))
            return super().__call__(inputs)

    monkeypatch.setattr(graphs, "CompiledGraph", Recording)
    return seen


def target_for(family, builds):
    """A case for one family runs on a GPU that has it. Without a GPU, kernels are built for sm90."""
    arch = driver.gpu(0).arch if torch.cuda.is_available() else "sm90" if builds else family
    try:
        return {"target": Target(arch, borrowed=family).arch} if family else {}
    except UnsupportedError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", CASES)
def test_case(name, device, options, compiled_graphs):
    case = CASES[name]
    options = options | case.options | target_for(case.options.get("family"), options["build"])
    inputs = on(device, case.inputs())
    eager, wanted = case.function(*inputs), exact(case.function, on(device, inputs, torch.float64))
    with warnings.catch_warnings():
        if case.engines:
            warnings.simplefilter("error", DeclinedWarning)
        ours = torch.compile(lambda *args: case.function(*args), backend="cudnnc", fullgraph=True, options=options)(
            *inputs
        )
    assert_meets_contract(ours, eager, wanted)
    assert_same_strides(ours, eager)
    for graph, arguments in compiled_graphs.items():
        if case.engines:
            assert tuple(d.template or d.engine for d in graph.compiled.report.dispatches) == case.engines
        if device == "cpu" and not name.startswith("tile-"):
            check_every_level(graph.source, arguments, case, eager, wanted)


def check_every_level(module, arguments, case, eager, wanted):
    steps = pipeline.passes_to_dispatches(pipeline.Options(prefer=case.options.get("prefer", "")))
    for step in [*steps, LowerDispatchesPass(), PlanMemoryPass()]:
        step.apply(Context(), module)
        legality.verify(module)
        if step.name in ("infer-layouts", "simplify", "gate", "partition", "assign-layouts", "lower-dispatches"):
            assert_meets_contract(reference.run(module, arguments), eager, wanted)
    shown = text.show(module)
    reparsed = text.parse(shown)
    assert text.show(reparsed) == shown
    if "plan.step" in shown:
        with pytest.warns(DeclinedWarning):
            assert_meets_contract(reference.run(reparsed, arguments, without_cudnn=True), eager, wanted)
