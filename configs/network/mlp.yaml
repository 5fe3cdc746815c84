# Every part of the observation is flattened into the MLP.
encoder: mlp
memory: null
