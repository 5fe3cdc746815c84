"""The algorithms, a file each, and the parts from which to build another."""

from rltrain.algorithms.bc import BC, BCOptions
from rltrain.algorithms.distill import Distill, DistillOptions
from rltrain.algorithms.dqn import DQN, DQNOptions
from rltrain.algorithms.flash_sac import FlashSAC, FlashSACOptions
from rltrain.algorithms.interface import (
    Algorithm,
    AlgorithmOptions,
    BatchSource,
    OffPolicyOptions,
    Setup,
)
from rltrain.algorithms.iql import IQL, IQLOptions
from rltrain.algorithms.parts.advantages import Advantages
from rltrain.algorithms.parts.batches import Batches
from rltrain.algorithms.parts.costs import Costs
from rltrain.algorithms.parts.experience import Experience, open_source
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.parts.q_critics import ActorQOptions, QCritics, make_actor_q, make_critics
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.algorithms.ppo import PPO, PPOOptions
from rltrain.algorithms.sac import SAC, SACOptions
from rltrain.algorithms.td3 import TD3, TD3Options
from rltrain.algorithms.td3_bc import TD3BC, TD3BCOptions
from rltrain.runtime.draws import Draws
from rltrain.runtime.optimizer import Adam, Target, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters

__all__ = [
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "TD3BC",
    "ActorQOptions",
    "Adam",
    "Advantages",
    "Algorithm",
    "AlgorithmOptions",
    "Averages",
    "BCOptions",
    "BatchSource",
    "Batches",
    "Costs",
    "DQNOptions",
    "Distill",
    "DistillOptions",
    "Draws",
    "Experience",
    "FlashSAC",
    "FlashSACOptions",
    "Hyperparameters",
    "IQLOptions",
    "OffPolicyOptions",
    "PPOOptions",
    "QCritics",
    "Rewards",
    "SACOptions",
    "Sampling",
    "Setup",
    "StateGroup",
    "TD3BCOptions",
    "TD3Options",
    "Target",
    "flat_gradients",
    "make_actor_q",
    "make_critics",
    "open_source",
]
