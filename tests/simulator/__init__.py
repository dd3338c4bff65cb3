"""Runs a GEMM's generated PTX on the CPU, by the rules of the PTX ISA, with all asynchronous work in a random order.

It shows that barriers, descriptors and layouts agree with each other and with the ISA as we read it. It is no GPU.
"""
