"""A policy as one module, from raw observations to the env's actions, ready for exporting."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.networks.actor_critic import Model
from rltrain.spaces.nesting import leaves_of
from rltrain.spaces.observations import MASK, PREVIOUS_REWARD, TASK

Port = tuple[list[int], str]  # an input or output of the file: one row's shape, and the dtype


class Standalone(nn.Module):
    """What an exported file computes. `inputs` and `outputs` list its ports, in order."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.deployed = copy.deepcopy(model.deployed()).requires_grad_(False)
        self.memory_size, actions = self.deployed.memory_size, model.architecture.actions
        parts = model.architecture.observations.for_actor().parts
        # The env's own parts, by their input's name. That of a plain observation is `obs`.
        self.parts = {
            f"obs.{key}" if part.path else "obs": part
            for key, part in parts.items()
            if part.path is not None and key != MASK
        }
        self.inputs: dict[str, Port] = {n: (p.shape, p.dtype) for n, p in self.parts.items()}
        self.leaves = {
            ".".join(map(str, ["action", *leaf.path])): leaf for leaf in leaves_of(actions)
        }
        self.outputs: dict[str, Port] = {
            name: (leaf.shape, leaf.actions.dtype) for name, leaf in self.leaves.items()
        }
        if self.memory_size:
            self.inputs["memory"] = self.outputs["next_memory"] = [self.memory_size], "float32"
        for name, key in {"reward": PREVIOUS_REWARD, "task": TASK, "action_mask": MASK}.items():
            if key in parts:
                self.inputs[name] = parts[key].shape, parts[key].dtype
        roster = model.architecture.agents
        self.agents = roster.agents if roster else []
        self.role_masks: Tensor | None = None  # each task's actions, where the env masks no others
        if roster and MASK in parts and not roster.gives_masks():
            del self.inputs["action_mask"], self.role_masks
            masks = np.array([role.mask_in(actions) for role in roster.roles_by_agent()])
            self.register_buffer("role_masks", torch.from_numpy(masks))
        self.role_bounds: Tensor | None = None  # each task's, where the roles' Boxes differ
        if roster and (bounds := roster.own_bounds(actions)) is not None:
            del self.role_bounds
            self.register_buffer("role_bounds", torch.from_numpy(bounds))

    def forward(
        self,
        obs: Tensor | Mapping[str, Tensor],
        memory: Tensor | None = None,
        reward: Tensor | None = None,
        task: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        """The deterministic env actions and, for a policy with memory, the next memory."""
        parts = dict(obs) if isinstance(obs, Mapping) else {"obs": obs}
        if self.role_masks is not None:
            action_mask = self.role_masks[task]
        parts |= {key: x for key, x in {TASK: task, MASK: action_mask}.items() if x is not None}
        like = next(iter(parts.values()))
        if memory is None:
            memory = like.new_zeros((like.shape[0], 0), dtype=torch.float32)
        no_noise = memory.new_zeros((like.shape[0], self.deployed.actor.head.size))
        action, memory = self.deployed(parts, memory, reward, no_noise)
        if self.role_bounds is not None:
            action = action.clamp(*self.role_bounds[task].unbind(1))
        results = [
            leaf.cut_from(action).to(getattr(torch, leaf.actions.dtype))
            for leaf in self.leaves.values()
        ]
        results += [memory] if self.memory_size else []
        return tuple(results) if len(results) > 1 else results[0]

    def arguments(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """`forward`'s arguments, from an array for each of `self.inputs`."""
        tensors = {name: torch.from_numpy(inputs[name]) for name in self.inputs}
        if "obs" in tensors:
            return tensors
        obs = {name.removeprefix("obs."): tensors.pop(name) for name in self.parts}
        return {"obs": obs, **tensors}
