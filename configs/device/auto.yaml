# Learn on a CUDA GPU if there is one. Act there too, unless the network is small.
inference: auto
training: auto
