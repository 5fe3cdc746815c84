# A process for each job on this machine, `jobs` of them at once.
_target_: rltrain.cli.plugins.SweepLauncher
