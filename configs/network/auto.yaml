# An encoder that suits each part of the observation.
encoder: auto
memory: null
