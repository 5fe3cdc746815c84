# Learn on a CUDA GPU if there is one. Act there too, unless the network is small.
inference: auto  # the torch device that acts
training: auto  # the torch device that learns
