# Learn and act on a CUDA GPU if there is one, unless the work is so small that the CPU is faster.
inference: auto  # the torch device that acts
training: auto  # the torch device that learns
