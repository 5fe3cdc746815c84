"""A small compiler from a recorded function to machine code for the CPU.

`building.py` runs its stages in order:

1. `lowering.py` turns each torch operation into a few `instructions.py`, by the table in
   `operations/`. What the table lacks stays a call of torch.
2. `passes/` drop dead work, arrange the products, fuse loops and plan the memory.
3. `emit/` writes LLVM's assembly language, and `machine.py` has LLVM build and load it.
4. `running.py` calls the native stretches and the torch calls between them.
   `contention.py` gives them fewer threads while the machine is busy.
   `portable.py` runs the code in a process without torch.
"""
