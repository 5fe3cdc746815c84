# Each combination of the choices, once.
_target_: optuna.samplers.GridSampler
