"""The modules that policies are made of."""

from rltrain.networks.actor import Actor, Architecture
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.critic_heads import CategoricalHead, CriticHead, QuantileHead, ScalarHead
from rltrain.networks.deployed import Deployed
from rltrain.networks.heads import BoxHead, DiscreteHead, GreedyHead, Head, HeadOptions
from rltrain.networks.model import Model, Query

__all__ = [
    "Actor",
    "ActorCritic",
    "ActorQ",
    "Architecture",
    "BoxHead",
    "CategoricalHead",
    "CriticHead",
    "Deployed",
    "DiscreteHead",
    "GreedyHead",
    "Head",
    "HeadOptions",
    "Model",
    "QuantileHead",
    "Query",
    "ScalarHead",
]
