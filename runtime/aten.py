"""Runs an ATen program: `{"calls": [{"target", "args", "kwargs", "picks"}], "returns": [numbers]}`.

Values are numbered: first the inputs, then the results that each call `picks`. In arguments, an object with one
key stands for a value, a run-time size, the device, or a torch constant.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .errors import RunError

if TYPE_CHECKING:
    import torch


class AtenProgram:
    def __init__(self, text: str) -> None:
        program = json.loads(text)
        self.returns: list[int] = program["returns"]
        self._calls = [
            (_operator(call["target"]), call["args"], call["kwargs"], call["picks"]) for call in program["calls"]
        ]

    def evaluate(
        self, inputs: Sequence["torch.Tensor"], sizes: Sequence[int], device: "torch.device"
    ) -> list["torch.Tensor"]:
        import torch

        values = list(inputs)

        def decode(argument: Any) -> Any:
            match argument:
                case list():
                    return [decode(item) for item in argument]
                case {"value": number}:
                    return values[number]
                case {"size": number}:
                    return sizes[number]
                case {"device": _}:
                    return device
                case {"complex": [real, imaginary]}:
                    return complex(real, imaginary)
                case {"dtype": name} | {"layout": name} | {"memory_format": name}:
                    return getattr(torch, name)
                case _:
                    return argument

        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            for operator, arguments, named, picks in self._calls:
                outcome = operator(*decode(arguments), **{name: decode(value) for name, value in named.items()})
                values += [outcome[pick] if isinstance(outcome, list | tuple) else outcome for pick in picks]
        return [values[number] for number in self.returns]

    def run(self, buffers: Sequence["torch.Tensor"], sizes: Sequence[int], device: "torch.device") -> None:
        """The last buffers take the results."""
        split = len(buffers) - len(self.returns)
        for buffer, value in zip(buffers[split:], self.evaluate(buffers[:split], sizes, device), strict=True):
            if buffer.numel():
                buffer.copy_(value)


def _operator(target: str) -> Any:
    import torch

    namespace, name, overload = target.split(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)
    except AttributeError:
        raise RunError(
            f"PyTorch {torch.__version__} has no operator {target}; import the library that defines it"
        ) from None
