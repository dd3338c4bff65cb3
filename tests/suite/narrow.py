"""Products of 8-bit and 4-bit floats, and epilogues that quantize or take the amax."""

import torch
import torch.nn.functional as F

from .cases import BF16, F32, case, rand, weight

E4M3, E5M2, E8M0, E2M1X2 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


def scaled_mm(a, b, scale_a, scale_b, bias=None, out_dtype=BF16, **more):
    """The float64 reference has widened operands, and on the CPU PyTorch 2.11 has no scales for rows."""
    if a.dtype != torch.float64 and (a.is_cuda or torch.compiler.is_compiling()):
        return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=out_dtype, **more)
    product = (a.to(scale_a.dtype) * scale_a) @ (b.to(scale_b.dtype) * scale_b) + (0 if bias is None else bias)
    return product if a.dtype == torch.float64 else product.to(out_dtype)


def float8(m, n, k, per_row=False, dtypes=(E4M3, E4M3), bias=False):
    def inputs():
        scales = [torch.rand(shape) + 0.5 for shape in (((m, 1), (1, n)) if per_row else ((), ()))]
        factors = rand(m, k, dtype=dtypes[0]), rand(n, k, dtype=dtypes[1]).T
        return *factors, scales[0], scales[1] * k**-0.5, *[rand(n)] * bias

    return inputs


def quantized(a, b, scale_a, scale_b, dtype=E4M3):
    y = scaled_mm(a, b, scale_a, scale_b, out_dtype=F32).relu()
    return (y * 100).clamp(-448, 448).to(dtype), y.abs().max()


def in_atoms(scales):
    """With NaN for the rows that are padding."""
    padded = F.pad(scales.view(torch.uint8), (0, 0, 0, -len(scales) % 128), value=255)
    return padded.view(-1, 4, 32, scales.shape[1] // 4, 4).permute(0, 3, 2, 1, 4).flatten().view(scales.dtype)


def block_scaled(rows, k, scaling, dtype=E4M3):
    """A factor as it is stored, its scales, and its values."""
    if scaling == "mxfp8":
        stored, scales = (
            rand(rows, k, dtype=dtype),
            torch.randint(124, 130, (rows, k // 32), dtype=torch.uint8).view(E8M0),
        )
        values = stored.double()
    else:
        codes, scales = torch.randint(16, (rows, k)), (torch.rand(rows, k // 16) + 0.1).to(E4M3)
        stored, values = (codes[:, ::2] + 16 * codes[:, 1::2]).byte().view(E2M1X2), E2M1[codes]
    return stored, in_atoms(scales), values * scales.double().repeat_interleave(k // scales.shape[1], 1)


case("float8", scaled_mm, float8(200, 144, 1168), "gemm")
case("float8-rows", scaled_mm, float8(333, 208, 80, per_row=True, bias=True), "gemm")
case("float8-e5m2", scaled_mm, float8(1, 16, 16, dtypes=(E5M2, E4M3)), "gemm")
case("float8-long", lambda *x: scaled_mm(*x, out_dtype=F32), float8(130, 64, 16384, dtypes=(E4M3, E5M2)), prefer="gemm")
case("float8-fast", lambda *x: F.gelu(scaled_mm(*x, use_fast_accum=True)), float8(300, 272, 400, True), "gemm")
case("float8-result", lambda *x: scaled_mm(*x, out_dtype=E4M3), float8(150, 48, 64), "gemm")
case("float8-quantized", quantized, float8(700, 528, 256), "gemm")
case("float8-quantized-e5m2", lambda *x: quantized(*x, E5M2), float8(50, 80, 32), "gemm")
case(
    "float8-from-bf16",
    lambda x, w, s: scaled_mm((x / (t := x.abs().amax().float() / 448)).to(E4M3), w.T, t, s),
    lambda: (rand(64, 96), rand(32, 96, dtype=E4M3), torch.tensor(0.1)),
)
for name, dtype in (("e4m3", E4M3), ("e5m2", E5M2)):
    case(
        f"quantized-odd-{name}",
        lambda x, w, dtype=dtype: (x @ w).to(dtype),
        lambda: (rand(70, 64), weight(37, 64).T),
        "gemm",
    )
case("amax", lambda x, w: (y := x @ w + 3, y.abs().max()), lambda: (rand(333, 64), weight(77, 64).T), "gemm loop")
case("amax-alone", lambda x, w: (x @ w).float().abs().amax(), lambda: (rand(3, 700, 64), rand(3, 64, 520)), "gemm")
case(
    "amax-of-nan",
    lambda x, w: (x.log() @ w).float().abs().max(),
    lambda: (rand(20, 64), rand(64, 8)),
    "loop gemm",
)
case(
    "amax-used-again",
    lambda x, w: (y := (x @ w).float()) / y.abs().max(),
    lambda: (rand(100, 64), rand(64, 48)),
    "gemm loop",
)
case(
    "amax-of-plain-matmul",
    lambda x, w: (x @ w).abs().max(),
    lambda: (rand(600, 8, dtype=F32), rand(8, 500, dtype=F32)),
    "matmul loop loop",
)
