"""`algo.symmetry`: each step is also learned in its mirror images (Mittal et al., 2024)."""

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.envs.spec import Call
from rltrain.envs.user_code import find_target, takes
from rltrain.errors import BadInput, RunFailure
from rltrain.networks.heads import BoxHead, Head
from rltrain.spaces.actions import NestedActions
from rltrain.spaces.observations import MASK, PREVIOUS_REWARD, START, TASK, Arrays, Part
from rltrain.spaces.raw import nested

_TRIAL_ROWS = 16
_ALIKE_IN_A_MIRROR = (TASK, START, PREVIOUS_REWARD)


class Symmetry:
    """Calls the user's function on a whole round, so that function need not be compilable.

    It gets `obs` and `actions` as batches of tensors in the env's own form, and returns one or
    more images of them, one after the other. Like rsl_rl's, it may put the originals first.
    """

    def __init__(self, call: Call, setup: Setup, head: Head) -> None:
        _refuse_what_has_no_image(setup, head)
        self._name, self._function = call["_target_"], find_target(call)
        self._arguments = {"env": None} if takes(call, "env") else {}
        self._arguments |= {key: value for key, value in call.items() if key != "_target_"}
        self._parts, self._actions = setup.observations.own_parts(), setup.actions
        self._head, generator = head, np.random.default_rng(0)
        obs = {
            key: torch.from_numpy(_example(part, generator)).to(setup.device)
            for key, part in self._parts.items()
        }
        sample = torch.from_numpy(head.draw_uniform(generator, _TRIAL_ROWS, None)).to(setup.device)
        images, mirrored = self._images(obs, sample)
        is_same = [torch.equal(images[key][:_TRIAL_ROWS], rows) for key, rows in obs.items()]
        self._skipped = int(all(is_same))  # the originals
        self.copies = len(mirrored) // _TRIAL_ROWS - self._skipped
        if not self.copies:
            raise BadInput(f"algo.symmetry={self._name} returns the observations unchanged.")

    def mirror(self, obs: Arrays, sample: Tensor) -> tuple[Arrays, Tensor]:
        """The images of flat rows: `copies` times as many, in the same order each time."""
        images, mirrored = self._images(obs, sample)
        first = self._skipped * len(sample)
        own = {key: torch.cat([rows] * self.copies) for key, rows in obs.items()}
        return own | {key: rows[first:] for key, rows in images.items()}, mirrored[first:]

    def _images(self, obs: Arrays, sample: Tensor) -> tuple[Arrays, Tensor]:
        actions = self._unclipped(sample).view(len(sample), *getattr(self._actions, "shape", ()))
        # Copies, since the function may change them in place.
        own = nested((part.path or [], obs[key].clone()) for key, part in self._parts.items())
        try:
            returned = self._function(obs=own, actions=actions, **self._arguments)
        except Exception as error:
            raise RunFailure(
                f"algo.symmetry={self._name} raised an error. It is called with the keywords obs "
                "and actions, which hold batches of tensors."
            ) from error
        try:
            raw, mirrored = returned
            mirrored = torch.as_tensor(mirrored).to(actions)
            images = {k: torch.as_tensor(p.pick(raw)).to(obs[k]) for k, p in self._parts.items()}
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise BadInput(
                f"algo.symmetry={self._name} should return (obs, actions), nested as it gets "
                f"them ({error!r})."
            ) from None
        times = max(len(mirrored) // len(sample), 1) if mirrored.ndim else 1
        for rows, image in [(actions, mirrored), *((obs[key], x) for key, x in images.items())]:
            if image.shape != (wanted := (times * len(rows), *rows.shape[1:])):
                raise BadInput(
                    f"algo.symmetry={self._name} turned the shape {tuple(rows.shape)} into "
                    f"{tuple(image.shape)}, where {wanted} was expected."
                )
        return images, self._as_sample(mirrored.reshape(-1, *sample.shape[1:]))

    def _unclipped(self, sample: Tensor) -> Tensor:
        """The env's action. A clip would lose the draw, whose probability the loss needs."""
        if not isinstance(self._head, BoxHead):
            return self._head.to_env(sample)
        middle, radius = self._head.bounds.table[:2]
        return middle + radius * sample

    def _as_sample(self, actions: Tensor) -> Tensor:
        if isinstance(self._head, BoxHead):
            return self._head.bounds.inverse(actions)
        sample = actions - self._head.to_env(torch.zeros_like(actions))
        choices = sample.new_tensor(self._actions.mask_sizes())
        if ((sample < 0) | (sample >= choices)).any():
            raise BadInput(f"algo.symmetry={self._name} gave an action outside {self._actions}.")
        return sample


def _example(part: Part, generator: np.random.Generator) -> np.ndarray:
    shape = _TRIAL_ROWS, *part.shape
    if part.kind == "discrete":
        start, choices = (np.reshape(x, part.shape) for x in (part.start, part.choices))
        return generator.integers(start, start + choices, shape)
    return (2 * generator.random(shape)).astype(part.dtype)


def _refuse_what_has_no_image(setup: Setup, head: Head) -> None:
    parts = setup.observations.parts
    added = {key for key, part in parts.items() if part.path is None} - set(_ALIKE_IN_A_MIRROR)
    causes = {
        "a network with memory": setup.network.memory,
        "algo.squash": head.samples_entropy,
        "a stack of frames": any(part.stack for part in parts.values()),
        "a Sequence or a Graph": any(part.needs_padding for part in parts.values()),
        "an action mask that is not in the observation": MASK in added,
        "several agents": setup.agents,
        "network.previous_action": added,
        "Dict or Tuple actions": isinstance(setup.actions, NestedActions),
    }
    for cause in (cause for cause, applies in causes.items() if applies):
        raise BadInput(f"algo.symmetry cannot mirror a run with {cause}. Leave one of them out.")
