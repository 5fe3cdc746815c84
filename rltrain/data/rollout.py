"""One round of experience, raw and exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rltrain.runtime.transfer import Staged

Layout = tuple[Sequence[int], torch.dtype]  # of one env's value at one step


@dataclass(frozen=True)
class Rollout:
    """Time-major tensors, `[T, N, ...]`, on the training device. Valid until the next round."""

    obs: dict[str, Tensor]
    next_obs: dict[str, Tensor]  # where an episode ends, its true last observation
    sample: Tensor  # the policy's own draw, before any clip, tanh or rescaling
    log_prob: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    episode_start: Tensor  # `obs` is the first of its episode


class RolloutBuffer:
    """The arrays that the collector fills."""

    def __init__(
        self,
        steps: int,
        envs: int,
        obs: Mapping[str, Layout],
        sample: Layout,
        device: torch.device,
        from_tensors: bool,
    ) -> None:
        """With `from_tensors`, observations and samples never pass through the host."""
        self._all: list[Staged] = []

        def column(shape: Sequence[int], dtype: torch.dtype, via_host: bool = True) -> Staged:
            self._all.append(Staged([steps, envs, *shape], dtype, device, via_host))
            return self._all[-1]

        self.steps = steps
        self.obs = {key: column(*layout, not from_tensors) for key, layout in obs.items()}
        self.next_obs = {key: column(*layout, not from_tensors) for key, layout in obs.items()}
        self.sample = column(*sample, not from_tensors)
        self.log_prob = column([], torch.float32, not from_tensors)
        self.reward = column([], torch.float32)
        self.terminated = column([], torch.bool)
        self.truncated = column([], torch.bool)
        self.episode_start = column([], torch.bool)
        self._rollout = Rollout(
            obs={key: staged.tensor for key, staged in self.obs.items()},
            next_obs={key: staged.tensor for key, staged in self.next_obs.items()},
            sample=self.sample.tensor,
            log_prob=self.log_prob.tensor,
            reward=self.reward.tensor,
            terminated=self.terminated.tensor,
            truncated=self.truncated.tensor,
            episode_start=self.episode_start.tensor,
        )

    def upload(self) -> Rollout:
        for staged in self._all:
            staged.upload()
        return self._rollout
