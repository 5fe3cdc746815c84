# A GRU between the encoders and the MLP.
encoder: auto
memory: gru
