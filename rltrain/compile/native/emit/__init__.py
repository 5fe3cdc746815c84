"""Writes a program in LLVM's assembly language.

The code comes out already in vectors and tiles, so LLVM runs none of its optimisers on it and
only picks instructions and registers. That is why a build takes a fraction of a second.
"""
