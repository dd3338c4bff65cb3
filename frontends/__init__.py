"""The ways in: torch.fx, and the command-line tools."""
