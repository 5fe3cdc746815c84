"""Replay: named columns, in a ring for each env. Each observation is stored once.

A slot holds an observation and the step taken from it, and the next slot holds what that step led
to. So an episode's last observation, and each ring's newest, take a slot that has no step.

Of a stack of frames, a slot holds the newest. The others are in the slots before it, for which an
episode's first observation takes extra slots. An absent row of a rollout takes no slot.
"""

import math
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.tape import Copies
from rltrain.data.batch import Batch, Places
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.runtime.memory import untouched_zeros
from rltrain.runtime.transfer import savable_part
from rltrain.spaces.observations import Layout, corner

_NO_STEP, _STEP, _TERMINAL_STEP = 0, 1, 2
_TRIES = 4  # slots drawn for each sample, in case the first ones have no step
DRAWS_PER_SAMPLE = 1 + _TRIES


@dataclass(frozen=True)
class Column:
    """One more value to store with each step. A batch has it under its name, in `columns`."""

    layout: Layout
    read: Callable[[Rollout], Tensor]  # gives a round's values, `[T, N, ...]`
    summed: bool = False  # a number to discount and sum over the n steps, as the reward is


class Replay:
    """Stores steps, and builds transitions from the places that a sampler chooses.

    Its own columns are `obs.KEY`, `sample`, `reward` and `kind`. All but `add`, `state_dict` and
    `load_state_dict` can run compiled.
    """

    def __init__(
        self,
        size: int,
        envs: int,
        obs: Mapping[str, Layout],
        sample: Layout,
        stacked: Collection[str],
        device: torch.device,
        columns: Mapping[str, Column] | None = None,
        absent_rows: bool = False,
        most_steps: int | None = None,
    ) -> None:
        """`size` is in steps over all envs. The first axis of a `stacked` key counts frames.

        With `absent_rows`, rollouts may have them, so that the rings fill at different rates.
        If no ring will get more than `most_steps`, the slots that those cannot reach are not made.
        """
        self._keys, self._stacked, self.frames = list(obs), stacked, _frames(obs, stacked)
        self._columns, self._absent_rows = dict(columns or {}), absent_rows
        self.envs, self.capacity = envs, math.ceil(size / envs)  # the capacity is each ring's
        self.slots = self.capacity + self.frames
        self._made = min(self.slots, slots_for(most_steps or self.slots, self.frames))
        spare = 1 if absent_rows else 0  # absent rows are written there, so that shapes stay fixed
        storage = {
            name: untouched_zeros([self._made + spare, envs, *shape], dtype, device)
            for name, (shape, dtype) in _layouts(obs, sample, stacked, self._columns).items()
        }
        self._rings = {name: whole[: self._made] for name, whole in storage.items()}
        self.newest = torch.full([envs], -1, device=device)  # each ring's newest observation
        # NumPy indexes like torch, and for a step's few rows it is several times as fast.
        self._view = Tensor.numpy if device.type == "cpu" else Tensor.detach
        # Then `find_rows` and `copies_of` can stand in for `add`.
        self.takes_plain_steps = self.frames == 1 and not (stacked or columns or absent_rows)
        self._found = torch.zeros(2, envs, dtype=torch.int64, device=device)
        self._found_kinds = torch.full_like(self._found, _NO_STEP, dtype=torch.uint8)
        self._rows: dict[str, Any] = {n: self._view(r.flatten(0, 1)) for n, r in storage.items()}
        self._newest_view: Any = self._view(self.newest)
        self._env_view = self._view(torch.arange(envs, device=device))
        self._no_steps = self._view(torch.full_like(self.newest, _NO_STEP, dtype=torch.uint8))
        self._viewed: dict[int, tuple[Any, ...]] = {}  # by the id of a rollout that is alive

    @staticmethod
    def bytes_needed(
        size: int,
        envs: int,
        obs: Mapping[str, Layout],
        sample: Layout,
        stacked: Collection[str],
        columns: Mapping[str, Column] | None = None,
    ) -> int:
        """The memory that a full replay with these arguments takes."""
        layouts = _layouts(obs, sample, stacked, columns or {})
        slot = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())
        return (math.ceil(size / envs) + _frames(obs, stacked)) * envs * slot

    def add(self, rollout: Rollout) -> None:
        """Store the present rows of a round, over the oldest steps."""
        rings, newest, kinds = self._rows, self._newest_view, self._rows["kind"]
        obs, stacks, steps, terminated, starts, presence = self._views_of(rollout)
        for name, column in self._columns.items():
            steps[name] = self._view(column.read(rollout).to(self._rings[name]))
        for t, episode_start in enumerate(starts):
            present = None
            if presence is not None:
                present, episode_start = presence[t], presence[t] & episode_start
            newest += episode_start * self.frames  # keeps the last observation of the one before
            for age in range(1, self.frames):  # in mid-episode, this writes what is there already
                older = self._row(newest - age, present)
                kinds[older] *= episode_start == 0
                for name, stack in stacks.items():
                    rings[name][older] = stack[t, :, -1 - age]
            here = self._row(newest, present)
            newest += 1 if present is None else present
            after = self._row(newest, present)
            for name, (before_step, after_step) in obs.items():
                rings[name][here], rings[name][after] = before_step[t], after_step[t]
            for name, values in steps.items():
                rings[name][here] = values[t]
            kinds[here], kinds[after] = terminated[t] + _STEP, self._no_steps

    def find_rows(self, episode_start: Tensor, terminated: Tensor) -> None:
        """Take the slots for one step of each env, which `copies_of` its round then fills."""
        here = self.newest + episode_start
        envs = torch.arange(self.envs, device=here.device)
        self._found.copy_(torch.stack([here, here + 1]) % self.slots * self.envs + envs)
        self._found_kinds[0].copy_(terminated + _STEP)
        self.newest.copy_(here + 1)

    def copies_of(self, rollout: Rollout) -> Copies:
        """For a round of one step on the CPU, which may be filled again and again."""
        obs, _, steps, *_ = self._views_of(rollout)
        rings, rows, kinds = self._rows, self._found.numpy(), self._found_kinds.numpy()
        return Copies(
            *((rings[name], x[0], rows[0]) for name, x in steps.items()),
            *((rings[name], x[side][0], rows[side]) for name, x in obs.items() for side in (0, 1)),
            *((rings["kind"], kinds[side], rows[side]) for side in (0, 1)),
        )

    def read(self, name: str, places: Places) -> Tensor:
        """The values of a column at `places`."""
        slots = places.position % self.slots
        if self._made < self.slots:  # the last of them is never written
            slots = slots.clamp(max=self._made - 1)
        return self._rings[name][slots, places.env]

    def observe(self, places: Places) -> dict[str, Tensor]:
        """The raw observations at `places`, `[B]`, with their frames stacked again."""

        def part(key: str) -> Tensor:
            if key not in self._stacked:
                return self.read(f"obs.{key}", places)
            back = torch.arange(1 - self.frames, 1, device=places.position.device)[:, None]
            frames = Places(places.env, places.position + back)
            return self.read(f"obs.{key}", frames).transpose(0, 1)

        return {key: part(key) for key in self._keys}

    def has_step(self, places: Places) -> Tensor:
        """Whether a step starts at each place, and has been written and not yet overwritten."""
        age = self.newest[places.env] - places.position
        held = (places.position >= 0) & (age > 0) & (age <= self.capacity)
        return held & (self.read("kind", places) != _NO_STEP)

    def is_terminal(self, places: Places) -> Tensor:
        """Whether the step at each place terminated."""
        return self.read("kind", places) == _TERMINAL_STEP

    def draw(self, draws: Tensor) -> Places:
        """Places of uniformly random steps, from large random integers, `[DRAWS_PER_SAMPLE, B]`."""
        if self._absent_rows:  # a ring is drawn as often as it is full
            ends = self.newest.clamp(0, self.capacity).cumsum(0)
            envs = torch.searchsorted(ends[:-1], draws[0] % ends[-1].clamp(min=1), right=True)
        else:
            envs = draws[0] % self.envs
        newest = self.newest[envs]
        tries = newest - 1 - draws[1:] % newest.clamp(1, self.capacity)
        has_step = self.read("kind", Places(envs, tries)) != _NO_STEP
        # If no try has a step, the next episode's first is taken. Unlike the step before, it does
        # not depend on how a step turned out, so it biases no target.
        start = tries[0] + 1
        for _ in range(1, self.frames):
            start = start + (self.read("kind", Places(envs, start)) == _NO_STEP)
        for position, usable in zip(tries, has_step, strict=True):
            start = torch.where(usable, position, start)
        return Places(envs, start)

    def transitions(self, places: Places, gamma: Tensor, n_step: int) -> Batch:
        """The batch that starts at `places`, `[B]`, each of which has a step.

        A return stops after `n_step` steps, at its episode's end, or at the newest step.
        """
        return self.returns(places, gamma, n_step)[0]

    def returns(
        self,
        places: Places,
        gamma: Tensor,
        n_step: int,
        relabelled: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Batch, Tensor]:
        """The `transitions`, and the number of steps in each.

        `relabelled` are rewards and terminations, each `[n_step, B]`, in place of the stored ones.
        """
        end, zeros = places, torch.zeros_like(places.position, dtype=torch.float32)
        summed = [name for name, column in self._columns.items() if column.summed]
        sums = dict.fromkeys(["reward", *summed], zeros)
        discount, going = torch.ones_like(zeros), torch.ones_like(zeros, dtype=torch.bool)
        for step in range(n_step):
            kind = self.read("kind", end)
            taken = going & (kind != _NO_STEP)
            values, goes_on = {name: self.read(name, end) for name in sums}, kind != _TERMINAL_STEP
            if relabelled:
                values["reward"], goes_on = relabelled[0][step], ~relabelled[1][step]
            for name, total in sums.items():
                sums[name] = total + torch.where(taken, discount * values[name], 0.0)
            going = taken & goes_on
            discount = torch.where(taken, discount * gamma * going, discount)
            end = Places(end.env, end.position + taken)
        batch = Batch(
            obs=self.observe(places),
            sample=self.read("sample", places),
            reward=sums["reward"],
            discount=discount,
            next_obs=self.observe(end),
            columns={n: sums[n] if n in sums else self.read(n, places) for n in self._columns},
            places=places,
        )
        return batch, end.position - places.position

    def state_dict(self) -> dict[str, Any]:
        """The slots that are in use."""
        used = min(int(self.newest.max()) + 1, self.slots)
        rings = {name: savable_part(ring[:used]) for name, ring in self._rings.items()}
        return {"newest": self.newest, "rings": rings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.newest.copy_(state["newest"])
        for name, ring in self._rings.items():
            ring[corner(state["rings"][name].shape)] = state["rings"][name]

    def _row(self, positions: Any, present: Any) -> Any:
        """Each env's row of the flattened rings."""
        if present is not None:
            slots = positions % self.slots * present + self._made * ~present
            return slots * self.envs + self._env_view
        return positions % self.slots * self.envs + self._env_view

    def _views_of(self, rollout: Rollout) -> tuple[Any, ...]:
        """The collector refills its rollouts, so the views of them are kept."""
        if views := self._viewed.get(id(rollout)):
            return views
        if rollout.present is not None and not self._absent_rows:
            raise ValueError("a rollout with `present` needs a replay with absent_rows=True")

        def view(tensor: Tensor | None) -> Any:
            return None if tensor is None else self._view(tensor.to(self.newest.device))

        obs = {f"obs.{k}": (view(rollout.obs[k]), view(rollout.next_obs[k])) for k in self._keys}
        stacks = {f"obs.{key}": obs[f"obs.{key}"][0] for key in self._stacked}
        obs |= {name: (stacks[name][:, :, -1], obs[name][1][:, :, -1]) for name in stacks}
        steps = {"sample": view(rollout.sample), "reward": view(rollout.reward)}
        flags = rollout.terminated.view(torch.uint8), rollout.episode_start, rollout.present
        views = obs, stacks, steps, *map(view, flags)
        if rollout.reward.device == self.newest.device:  # else they are copies
            self._viewed[id(rollout)] = views
            weakref.finalize(rollout, self._viewed.pop, id(rollout))
        return views


def slots_for(steps: int, frames: int) -> int:
    """More slots than so many steps can take, even if each is a whole episode."""
    return (steps + 1) * (1 + frames)


def _frames(obs: Mapping[str, Layout], stacked: Collection[str]) -> int:
    return max((obs[key][0][0] for key in stacked), default=1)


def _layouts(
    obs: Mapping[str, Layout],
    sample: Layout,
    stacked: Collection[str],
    columns: Mapping[str, Column],
) -> dict[str, Layout]:
    own: dict[str, Layout] = {
        f"obs.{key}": (shape[1:] if key in stacked else shape, dtype)
        for key, (shape, dtype) in obs.items()
    }
    own |= {"sample": sample, "reward": ([], torch.float32), "kind": ([], torch.uint8)}
    if taken := sorted(own.keys() & columns.keys()):
        raise BadInput(f"The replay has its own column {taken[0]}. Give yours another name.")
    return own | {name: column.layout for name, column in columns.items()}
