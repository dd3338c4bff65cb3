"""Runs the PTX of a GEMM or attention on the CPU, by the PTX ISA's rules, with asynchronous work in a random order.

It shows that barriers, descriptors and layouts agree with each other and with the ISA as we read it. It is no GPU.
"""
