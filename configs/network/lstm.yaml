# An LSTM between the encoders and the MLP.
encoder: auto
memory: lstm
