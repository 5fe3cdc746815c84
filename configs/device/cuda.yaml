# Everything on a CUDA GPU.
inference: cuda
training: cuda
