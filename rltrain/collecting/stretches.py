"""Plays many rounds of one step as one *stretch*, with the learning between its steps.

With a small network, the Python around each round would take as long as its update. In a stretch
the noise is drawn beforehand, and episodes are scored afterwards. No result changes.
"""

from collections.abc import Callable

from rltrain.collecting.rounds import Decision
from rltrain.collecting.stepped import SteppedCollector
from rltrain.data.rollout import Rollout
from rltrain.envs.checks.faults import check_round, quick_check
from rltrain.spaces.observations import Arrays

LONGEST_STRETCH = 128  # steps


class StretchCollector(SteppedCollector):
    """Its `rollout_steps` is the longest stretch. `collect` still gives a round of one step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        buffer, steps = self._buffer, range(self._buffer.steps)
        self.rounds = [buffer.upload().at_step(t) for t in steps]
        self._are_sound = [quick_check(buffer, self.envs.observations, t) for t in steps]
        self._learn: Callable[[Rollout, float], None] | None = None
        self._steps, self._progresses = 1, [0.0]

    def collect(self, progress: float = 0.0) -> Rollout:
        self._steps, self._progresses, self._learn = 1, [progress], None
        super().collect(progress)
        return self.rounds[0]

    def play_stretch(
        self, progresses: list[float], learn: Callable[[Rollout, float], None]
    ) -> None:
        """Play a round at each of these `progresses` of the run, and `learn` from it at once."""
        self._steps, self._progresses, self._learn = len(progresses), progresses, learn
        self._learned, first_step = 0, self.step
        try:
            super().collect()
        except BaseException:  # the run is saved after the last round that it has learned from
            self._player.ends = [end for end in self._player.ends if end[0] < self._learned]
            self._steps = self._learned
            self._score_round()
            self.step = first_step + self._learned * self._stride
            raise

    def _play_round(self, progress: float) -> None:
        exploration, acting, learn = self.exploration, self.acting, self._learn
        progresses, starts = self._progresses, self._player.episode_start
        warmup_steps = (exploration.warmup_steps - self.step) / self._stride
        draws_ahead = warmup_steps <= 0 and not exploration.follows_episodes()
        ahead = [exploration.noise(starts, each) for each in progresses] if draws_ahead else []

        def act(t: int, obs: Arrays) -> Decision:
            if t < warmup_steps:
                return acting.impose(obs, exploration.random_samples(obs))
            return acting.explore(
                obs, ahead[t] if ahead else exploration.noise(starts, progresses[t])
            )

        def after_step(t: int) -> None:
            if not self._are_sound[t]():
                self._buffer.has_cost |= self._player.first_cost is not None
                check_round(self._buffer, self.envs.observations, self.step, self._stride, 0)
            if learn:
                learn(self.rounds[t], progresses[t])
                self._learned = t + 1

        self.seconds = self._player.play(range(self._steps), act, self._schedule(), after_step)
