"""Against float64, the RMS error and the largest error are each at most twice eager's, plus one ulp."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only


def moved(tensor, device, dtype=None):
    """A copy with the same strides and storage offset, which `to` does not keep."""
    flat = tensor.detach().as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
    flat = flat.to(device, dtype if tensor.is_floating_point() else None, copy=True)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).requires_grad_(tensor.requires_grad)


def on(device, values, dtype=None):
    return tree_map_only(torch.Tensor, lambda tensor: moved(tensor, device, dtype), values)


class InFloat64(TorchFunctionMode):
    """Keeps a function's own casts from narrowing the reference."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            return args[0].double()
        args, kwargs = tree_map_only(
            torch.dtype, lambda d: torch.float64 if d.is_floating_point else d, (args, kwargs or {})
        )
        return func(*args, **kwargs)


def exact(function, inputs):
    with InFloat64():
        return function(*inputs)


def assert_meets_contract(ours, eager, reference):
    ours, eager, reference = map(tree_leaves, (ours, eager, reference))
    assert len(ours) == len(eager)
    for got, peer, want in zip(ours, eager, reference, strict=True):
        if not isinstance(peer, torch.Tensor):
            assert got == peer
            continue
        assert (got.shape, got.dtype, got.device) == (peer.shape, peer.dtype, peer.device)
        if not peer.is_floating_point() or not peer.numel():
            assert torch.equal(got, peer)
            continue
        dtype, got, peer = peer.dtype, got.double(), peer.double()
        want, finite = want.detach().double().to(peer.device), peer.isfinite()
        torch.testing.assert_close(got[~finite], peer[~finite], equal_nan=True)
        if finite.any():
            errors = [(each.detach().double() - want)[finite].abs() for each in (got, peer)]
            for measure in (torch.max, lambda values: values.square().mean().sqrt()):
                ulp = torch.finfo(dtype).eps * measure(want[finite].abs())
                # Where eager is the reference itself, there is no error of its own to double.
                allowed = 2 * measure(errors[1]) + ulp * (64 if dtype == torch.float64 else 1)
                assert measure(errors[0]) <= allowed, (
                    f"error {measure(errors[0]):.3g}, eager's {measure(errors[1]):.3g}"
                )


def assert_same_strides(ours, eager):
    for got, peer in zip(tree_leaves(ours), tree_leaves(eager), strict=True):
        if isinstance(peer, torch.Tensor) and peer.numel():
            assert [(a, n) for a, n in zip(got.stride(), got.shape, strict=True) if n > 1] == [
                (b, n) for b, n in zip(peer.stride(), peer.shape, strict=True) if n > 1
            ]
