# Everything on the CPU.
inference: cpu
training: cpu
