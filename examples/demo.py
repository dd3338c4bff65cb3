"""Compiles a small transformer block, shows its dispatches, runs it, and checks it against eager."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from cudnnc.frontends import fx


class Block(nn.Module):
    def __init__(self, width=256, heads=4):
        super().__init__()
        self.heads = heads
        self.norm1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


@torch.no_grad()
def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block, x = Block().to(device, torch.bfloat16), torch.randn(2, 128, 256).to(device, torch.bfloat16)
    print(fx.explain(block, x))

    ours = torch.compile(block, backend="cudnnc", options={"strict": True})(x)
    print(
        "\nRan on", torch.cuda.get_device_name() if device == "cuda" else "the CPU reference executor: there is no GPU"
    )

    exact = copy.deepcopy(block).double()(x.double())
    our_error, eager_error = ((result - exact).square().mean().sqrt().item() for result in (ours, block(x)))
    print(f"RMS error against float64: cudnnc {our_error:.5f}, eager {eager_error:.5f}")
    if our_error > 2 * eager_error:
        raise SystemExit("That is more than twice eager's error")


if __name__ == "__main__":
    main()
