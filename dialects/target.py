"""The GPU and the cuDNN version to compile for. They are module attributes, so no pass asks the machine."""

import re
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr

from .errors import CompileError, InvalidError, UnsupportedError

DEFAULT_ARCH = "sm90"
DEFAULT_CUDNN = "9.19.0"

# Architecture: (family of our tensor-core templates, SM count of its best-known card, bytes/s, dense 16-bit FLOP/s)
_CARDS: dict[str, tuple[str | None, int, float, float]] = {
    "sm80": (None, 108, 1.8e12, 250e12),
    "sm86": (None, 84, 0.7e12, 120e12),
    "sm87": (None, 16, 0.2e12, 40e12),
    "sm89": (None, 128, 0.9e12, 160e12),
    "sm90": ("sm90", 132, 4.3e12, 750e12),
    "sm100": ("sm100", 148, 7.0e12, 1600e12),
    "sm103": ("sm100", 148, 7.0e12, 1600e12),
    "sm110": (None, 20, 0.25e12, 200e12),
    "sm120": ("sm120", 170, 1.6e12, 200e12),
    "sm121": ("sm120", 48, 0.25e12, 100e12),
}
ARCHS = tuple(_CARDS)


@dataclass(frozen=True)
class Target:
    arch: str = DEFAULT_ARCH
    cudnn: str = DEFAULT_CUDNN
    borrowed: str = ""
    """A family to use in place of the architecture's own. sm90 has all that sm120's needs, but for block scales."""

    def __post_init__(self) -> None:
        if self.arch not in _CARDS:
            raise UnsupportedError(f"there is no target {self.arch!r}; choose one of {', '.join(_CARDS)}")
        if not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}", self.cudnn):
            raise InvalidError(f"{self.cudnn!r} is no cuDNN version; write one like {DEFAULT_CUDNN!r}")
        if self.borrowed and self.borrowed != _CARDS[self.arch][0] and (self.arch, self.borrowed) != ("sm90", "sm120"):
            raise UnsupportedError(
                f"{self.arch} cannot run the {self.borrowed} family; only sm90 can borrow, from sm120"
            )

    @property
    def family(self) -> str | None:
        return self.borrowed or _CARDS[self.arch][0]

    @property
    def typical_sms(self) -> int:
        return _CARDS[self.arch][1]

    @property
    def bytes_per_second(self) -> float:
        return _CARDS[self.arch][2]

    @property
    def tensor_flops(self) -> float:
        return _CARDS[self.arch][3]

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm"))

    @property
    def cudnn_version(self) -> tuple[int, ...]:
        return tuple(map(int, self.cudnn.split(".")))

    def attach(self, module: ModuleOp) -> None:
        module.attributes["cudnn.target"] = StringAttr(self.arch)
        module.attributes["cudnn.version"] = StringAttr(self.cudnn)
        module.attributes |= {"cudnn.family": StringAttr(self.borrowed)} if self.borrowed else {}


def target_of(module: ModuleOp) -> Target:
    def read(name: str, default: str) -> str:
        attribute = module.attributes.get(name, StringAttr(default))
        if not isinstance(attribute, StringAttr):
            raise InvalidError(f"the module's {name} must be a string, such as {default!r}", module)
        return attribute.data

    fields = read("cudnn.target", DEFAULT_ARCH), read("cudnn.version", DEFAULT_CUDNN), read("cudnn.family", "")
    try:
        return Target(*fields)
    except CompileError as error:
        raise type(error)(error.rule, module) from None
