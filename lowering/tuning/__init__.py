"""The tuner: it builds a dispatch's candidates, proves and times each on the GPU, and records the fastest."""
