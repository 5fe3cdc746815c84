# An encoder that suits each part of the observation.
encoder: auto  # auto, mlp, cnn or attention; set by network=
memory: null  # null, rnn, gru or lstm; set by network=
