# A plain recurrent layer between the encoders and the MLP.
encoder: auto
memory: rnn
