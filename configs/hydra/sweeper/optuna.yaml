# A search. `rltrain tune` chooses it, and its keys are those of Hydra's former Optuna plugin.
defaults:
  - sampler: tpe
  - _self_

_target_: OptunaSweeper  # names the kind of sweep; Hydra never makes it
n_trials: null  # the same as trials
n_jobs: null  # the same as jobs
direction: null  # minimize or maximize: the same as better=lower or better=higher
params: null  # ranges by key, spelled as on the command line
search_space: null  # their older form: {type, low, high, log, step} or {type, choices} by key
custom_search_space: null  # module.function, which gets the config and each trial
max_failure_rate: 1.0  # the search ends once more than this share of its trials have failed
study_name: null  # null: rltrain
storage: null  # refused: the study is kept in dir
