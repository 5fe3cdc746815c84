# An encoder that suits each part of the observation.
encoder: auto  # auto, mlp or cnn; set by network=
memory: null  # null, rnn, gru or lstm; set by network=
