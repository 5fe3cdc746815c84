"""Devices, compiling, the optimiser, seeds and signals."""
