"""From dispatches to a plan that runs: backend graphs, kernels, memory, and the reference executor."""
