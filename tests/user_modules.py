"""Modules and wrappers as a user would write them."""

import math

import gymnasium as gym
import torch
from torch import nn


class Encoder(nn.Sequential):
    def __init__(self, shape, width=5):
        super().__init__(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.Tanh())


class Residual(nn.Module):
    def __init__(self, input_size, width=7, dropout=0.0):
        super().__init__()
        self.first, self.second = nn.Linear(input_size, width), nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, inputs):
        hidden = self.first(inputs).tanh()
        return hidden + self.dropout(self.second(hidden))


class Whole(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(sum(map(math.prod, shapes.values())), 6)

    def forward(self, parts):
        return self.layer(torch.cat([part.flatten(1) for part in parts.values()], 1)).tanh()


class Extractor(nn.Module):
    """As for Stable-Baselines3."""

    def __init__(self, observation_space):
        super().__init__()
        self.convolution = nn.Conv2d(observation_space.shape[0], 2, 8, 8)

    def forward(self, images):
        return self.convolution(images).view(len(images), -1)


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Thawing(Residual):
    """Its first layer learns only once something outside has set `frozen` to False."""

    frozen = True

    def forward(self, inputs):
        hidden = self.first(inputs).tanh()
        return self.second(hidden.detach() if Thawing.frozen else hidden)


class Counting(Residual):
    calls = 0

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs)


class Centred(Residual):
    """A mistake: each row's result depends on the other rows."""

    def forward(self, inputs):
        return super().forward(inputs - inputs.mean(0))


class CountsInABuffer(Residual):
    """Keeps a count in a buffer, so its result depends on how often it has been called."""

    def __init__(self, input_size):
        super().__init__(input_size)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs + self.calls / 100)
