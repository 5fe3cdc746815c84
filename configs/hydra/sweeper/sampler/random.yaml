# A key that is null keeps Optuna's default.
_target_: optuna.samplers.RandomSampler
seed: null
