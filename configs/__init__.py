"""The shipped Hydra configs, installed as `rltrain.configs`."""
