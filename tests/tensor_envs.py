"""Batched torch envs. Most offer `tensor_step`, and some get it wrong."""

import numpy as np
import torch
from gymnasium import spaces


class Board:
    """Walk to the end of a line. It has a Dict, a mask, a cost, a success and a nested info."""

    def __init__(self, num_envs, device, stuck_at=None):
        parts = {"place": spaces.Box(0, 3, (1,)), "age": spaces.Discrete(7)}
        self.single_observation_space = spaces.Dict(parts)
        self.single_action_space = spaces.Discrete(3, start=-1)
        self.place = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self.age, self.generator = torch.zeros_like(self.place), torch.Generator()
        self.stuck_at = stuck_at

    def reset(self, *, seed):
        self.generator.manual_seed(seed)
        self.place.zero_()
        self.age.zero_()
        return self.observe(), {"action_mask": self.mask()}

    def step(self, actions):
        return self.tensor_step(actions, self.draw())

    def draw(self):
        return torch.randint(2, self.place.shape, generator=self.generator).to(self.place.device)

    def tensor_step(self, actions, starts):
        self.place += actions
        self.age += 1
        won, late = self.place == 3, self.age == 6
        info = {"final_obs": self.observe(), "is_success": won, "cost": (actions < 0).float()}
        info["effort"] = {"moves": actions.abs()}
        self.place.copy_(torch.where(won | late, starts, self.place))
        self.age.mul_(~(won | late))
        return self.observe(), won.float() - 0.1, won, late, info | {"action_mask": self.mask()}

    def observe(self):
        return {"place": self.place[:, None].float(), "age": self.age.clone()}

    def mask(self):
        allowed = torch.stack([self.place > 0, self.place >= 0, self.place >= 0], 1)
        return allowed if self.stuck_at is None else allowed & (self.age != self.stuck_at)[:, None]

    def state_dict(self):
        return {"place": self.place, "age": self.age, "generator": self.generator.get_state()}

    def load_state_dict(self, state):
        self.place.copy_(state["place"])
        self.age.copy_(state["age"])
        self.generator.set_state(state["generator"])


class OverridesStep(Board):
    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        return obs, 2 * reward, *rest


class RebindsInStep(Board):
    def tensor_step(self, actions, starts):
        self.age = self.age + 0
        return super().tensor_step(actions, starts)


class RebindsInReset(Board):
    def reset(self, *, seed):
        self.age = torch.zeros_like(self.age)
        return super().reset(seed=seed)


class CountsInPython(Board):
    """Its count reaches the tensors only after many steps."""

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.count = 0

    def tensor_step(self, actions, starts):
        self.count += 1
        return super().tensor_step(actions, starts * (self.count < 50))


class ReadsBack(Board):
    def tensor_step(self, actions, starts):
        return super().tensor_step(actions, starts if actions.sum() > 9 else 1 - starts)


class ListInInfo(Board):
    def tensor_step(self, actions, starts):
        *results, info = super().tensor_step(actions, starts)
        return *results, info | {"level": [1] * len(actions)}


class Lottery(Board):
    """Its reward is the step's draw, times a level."""

    level = 1.0

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.noise, self.bonus = torch.zeros(num_envs), torch.zeros(())

    def draw(self):
        return torch.rand(self.noise.shape, generator=self.generator)

    def tensor_step(self, actions, draws):
        obs, _, *rest = super().tensor_step(actions, (draws < 0.5).long())
        return obs, self.level * draws + self.bonus, *rest

    def state_dict(self):
        return super().state_dict() | {"level": self.level, "bonus": self.bonus}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.level = state["level"]
        self.bonus.copy_(state["bonus"])


class ReusesItsDraws(Lottery):
    def draw(self):
        return self.noise.uniform_(generator=self.generator)


class DrawsWithNumPy(Lottery):
    def draw(self):
        return torch.from_numpy(np.random.rand(len(self.noise))).float()


class DrawReadsState(Lottery):
    def draw(self):
        return super().draw() / (1 + self.age)


class DrawChangesATensor(Lottery):
    def draw(self):
        self.bonus += 0.01
        return super().draw()


class DrawRebinds(Lottery):
    def draw(self):
        self.bonus = self.bonus + 0.01
        return super().draw()


class LevelInStep(Lottery):
    def step(self, actions):
        self.level += 0.01
        return super().step(actions)


class RareLevel(Lottery):
    """Nothing shows until a rare draw raises the level, in the middle of a round."""

    def draw(self):
        draws = super().draw()
        if draws[0] > 0.98:
            self.level += 1
        return draws


class RareGust(Lottery):
    """A count in a tensor of its own says when a draw changes what the steps read."""

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.count = torch.zeros(())

    def draw(self):
        self.count += 1
        if self.count % 40 == 0:
            self.bonus += 1
        return super().draw()

    def state_dict(self):
        return super().state_dict() | {"count": self.count}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.count.copy_(state["count"])


class RareBonusInStep(Lottery):
    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        return obs, reward + 9 if np.random.rand() < 0.02 else reward, *rest


class ReadsThroughNumPy(Lottery):
    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.ages = self.age.numpy()

    def draw(self):
        return super().draw() / (1 + int(self.ages[0]))


class InInferenceMode(Lottery):
    tensor_step = torch.inference_mode()(Lottery.tensor_step)


class ClipsInStep(Lottery):
    """Random play would hardly ever show it."""

    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        return obs, reward.clamp(max=0.999), *rest


class Batch:
    """A hand-written vector env that counts to three, with one `quirk`."""

    single_observation_space = spaces.Box(0, 3, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, quirk, **kwargs):
        self.quirk, self.age = quirk, torch.zeros(num_envs, 1, device=kwargs["device"])

    def reset(self, *, seed):
        return self.age.zero_(), {}

    def step(self, actions):
        self.age += 1
        ended = self.age[:, 0] == 3
        final = {"aliased": self.age, "lists": self.age.tolist()}.get(self.quirk, self.age.clone())
        first = [env == 0 for env in range(len(ended))]
        info = {"final_obs": final, "success": first, "score": 7 * np.array(first), "_score": first}
        if self.quirk == "lists":
            info["final_info"] = [{"success": one, "score": 7, "cost": 2} for one in first]
        self.age[ended] = 0
        return self.age, torch.ones_like(ended).bfloat16(), ended & False, ended, info
