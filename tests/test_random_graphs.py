"""Seeded random graphs of views, pointwise ops, reductions and products, against eager in float64."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from suite.contract import assert_same_strides, on

from cudnnc.frontends import fx

SEEDS = range(int(os.environ.get("CUDNNC_RANDOM_GRAPHS", 40)))


def random_step(rng, shapes):
    """One op on earlier values, as (function, their numbers)."""
    first = rng.choice([len(shapes) - 1, rng.randrange(len(shapes))])
    shape = shapes[first]
    axis = rng.randrange(len(shape))
    size, order = shape[axis], rng.sample(range(len(shape)), len(shape))
    start, step = rng.randrange(size), rng.choice([1, 1, 2])
    numel = shape.numel()
    rows = rng.choice([d for d in range(1, 25) if numel % d == 0])
    unary = [
        torch.tanh,
        F.gelu,
        lambda x: x * 0.5 + 1,
        lambda x: x.permute(order),
        lambda x: x.reshape(rows, -1),
        lambda x: x.reshape(1, -1, rows),
        lambda x: x.contiguous(),
        lambda x: x[(slice(None),) * axis + (slice(start, None, step),)],
        lambda x: x.sum(axis, keepdim=True).expand(shape),
        lambda x: x.mean(axis, keepdim=True),
        lambda x: x.amax(axis, keepdim=True),
        lambda x: x.softmax(axis),
        lambda x: F.layer_norm(x, shape[-1:], eps=0.1),
        lambda x: F.pad(x, (step, start % 3)),
        lambda x: x.flip(axis),
        lambda x: x @ x.mT * 0.1,
    ]
    stretches = [
        n
        for n, s in enumerate(shapes)
        if len(s) == len(shape) and all(1 in (a, b) or a == b for a, b in zip(s, shape, strict=True))
    ]
    binary = [(f, n) for n in stretches for f in (torch.add, torch.mul, lambda x, y: torch.where(x > 0.01, x, y))]
    binary += [(lambda x, y: torch.cat([x, y], axis), n) for n, s in enumerate(shapes) if s == shape and numel < 2000]
    binary += [
        (lambda x, y: x.slice_scatter(y.narrow(axis, 0, size - start), axis, start), n)
        for n, s in enumerate(shapes)
        if s == shape
    ]
    binary += [(lambda x, y: x @ y * 0.2, n) for n, s in enumerate(shapes) if len(s) == 2 and s[0] == shape[-1]] * 3
    if rng.random() < 0.45:
        function, second = rng.choice(binary)
        return function, (first, second)
    return rng.choice(unary[: None if max(shape) < 100 else -1]), (first,)


def random_graph(seed):
    rng = random.Random(seed)
    sizes = rng.choice([(8, 8, 8), (2, 3, 16), (4, 1, 24), (5, 7, 3)])
    inputs = [
        torch.randn(sizes),
        torch.randn(sizes[::-1]).permute(2, 1, 0),
        torch.randn(sizes[2], 2 * sizes[2])[:, 1 : sizes[2] + 1],
    ]
    values, steps = [each.double() for each in inputs], []
    for _ in range(rng.randrange(3, 22)):
        steps.append(random_step(rng, [value.shape for value in values]))
        values.append(steps[-1][0](*(values[n] for n in steps[-1][1])))
    returned = {len(values) - 1, *rng.sample(range(3, len(values)), rng.randrange(3))}

    def function(*arguments):
        values = list(arguments)
        for step, operands in steps:
            values.append(step(*(values[n] for n in operands)))
        return [values[n] for n in returned]

    return function, inputs


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, options, device):
    function, inputs = random_graph(seed)
    inputs = on(device, inputs)
    ours = fx.compile(function, inputs, **options)(*inputs)
    torch.testing.assert_close(
        ours, function(*on(device, inputs, torch.float64)), atol=1e-3, rtol=1e-3, check_dtype=False
    )
    assert_same_strides(ours, function(*inputs))
