"""From a declared graph to dispatches with layouts: verify, infer, simplify, gate and partition."""
