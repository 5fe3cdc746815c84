"""Apart from `secret_envs.py`, so that no tracker or env worker has to import torch."""

from torch import nn

from tests.secret_envs import admit


class Pretrained(nn.Linear):
    def __init__(self, shape, hf_token):
        admit(hf_token)
        super().__init__(shape[0], 4)
