# Everything on an Apple GPU, eagerly.
inference: mps
training: mps
