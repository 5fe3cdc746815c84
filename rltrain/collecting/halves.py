"""Atari on a GPU: one half of the games steps while the policy acts for the other."""

from time import perf_counter

from rltrain.collecting.acting import Acting
from rltrain.collecting.shipping import treats_rows_apart
from rltrain.collecting.stepped import SteppedCollector
from rltrain.envs.vector.atari import AtariEnvs, joined
from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.runtime.ranks import cores_of_rank


def suits_halves(envs: VectorEnv, acting: Acting) -> bool:
    """Each half has to keep the cores busy, and a CPU that acts has none to spare."""
    is_split = isinstance(envs, AtariEnvs) and envs.can_split and envs.count >= 2 * cores_of_rank()
    return is_split and acting.carry.device.type != "cpu" and not acting.carry.numel()


class HalvesCollector(SteppedCollector):
    """Every call acts for all rows and keeps half of them, so the rounds are the stepped ones."""

    envs: AtariEnvs

    def __post_init__(self) -> None:
        super().__post_init__()
        self.envs.split()
        self._takes_turns: bool | None = None

    def _play_round(self, progress: float) -> None:
        acting, player, columns, steps = self.acting, self._player, self._columns, self._steps
        if self._takes_turns is None and not acting.program.owes_a_check:
            self._takes_turns = bool(treats_rows_apart(acting, player.obs))
        if self.step < self.exploration.warmup_steps or not self._takes_turns:
            super()._play_round(progress)
            return
        started, in_acting, features = perf_counter(), 0.0, self._buffer.features
        noises = list(self.exploration.noises(steps, player.episode_start, progress))
        screens, results = player.obs["obs"].copy(), list[StepResult]()
        for t in range(steps + 1):
            for rows, games in self.envs.parts:
                if t:
                    results.append(games.receive())
                    screens[rows] = results[-1].obs["obs"]
                if t < steps:
                    before = perf_counter()
                    actions, samples, log_probs = acting.explore({"obs": screens}, noises[t])
                    in_acting += perf_counter() - before
                    games.send(actions[rows])
                    columns["obs", "obs"][t, rows] = screens[rows]
                    columns["sample"][t, rows] = samples[rows]
                    columns["log_prob"][t, rows] = log_probs[rows]
                    if features is not None and acting.features is not None:
                        features[t, rows] = acting.features[rows]
            if t:
                result, results = joined(results), []
                columns["next_obs", "obs"][t - 1] = result.next_obs["obs"]
                player.store(t - 1, result)
        self.seconds = {"envs": perf_counter() - started - in_acting, "acting": in_acting}
