# Act on the CPU, learn on a CUDA GPU.
inference: cpu
training: cuda
