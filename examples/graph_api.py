"""A program for cuDNN Frontend with one import changed: SwiGLU over two matmuls, checked against PyTorch."""

import torch
import torch.nn.functional as F

from cudnnc.frontends import cudnn

device = "cuda" if torch.cuda.is_available() else "cpu"
x, gate, up = (torch.randn(1, rows, 256, device=device).bfloat16() / 4 for rows in (128, 256, 256))

kinds = cudnn.data_type
graph = cudnn.pygraph(io_data_type=kinds.BFLOAT16, intermediate_data_type=kinds.FLOAT, compute_data_type=kinds.FLOAT)
X, Gate, Up = map(graph.tensor_like, (x, gate, up))
Y = graph.mul(graph.swish(graph.matmul(X, Gate)), graph.matmul(X, Up)).set_output(True)
graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
print(graph.explain())

y = torch.empty_strided(Y.get_dim(), Y.get_stride(), dtype=torch.bfloat16, device=device)
workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=device)
graph.execute({X: x, Gate: gate, Up: up, Y: y}, workspace)

torch.testing.assert_close(y, (F.silu(x.double() @ gate.double()) * (x.double() @ up.double())).bfloat16())
print(f"The result on the {'GPU' if device == 'cuda' else 'CPU reference executor'} matches PyTorch's")
