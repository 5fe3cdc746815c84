"""One line on why a run has ended badly, with a key to try. A healthy run gets none."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rltrain.maths.schedules import value_at
from rltrain.runs.csv_files import read_numbers
from rltrain.runs.terminal import format_score
from rltrain.training.config import Config
from rltrain.training.evaluator import Scores

_FEWEST_EPISODES, _FEWEST_STEPS = 25, 2_000
_ERRORS = 3  # standard errors, so that a difference is not luck
_ROUNDING = 1e-5  # of a return, between its sum and what a CSV file holds
_ALIKE = 0.99  # of all episodes
_COLLAPSE, _STILL_RISING = 0.3, 0.15  # of the whole gain. A straight line has 0.25 in each fifth
_AT_BOUNDS, _EXPLAINED = 0.9, 0.2


@dataclass(frozen=True)
class _Mean:
    """Of some returns."""

    value: float
    error: float

    @classmethod
    def of(cls, returns: np.ndarray) -> "_Mean":
        return cls(float(returns.mean()), float(returns.std()) / math.sqrt(len(returns)))

    @classmethod
    def of_scores(cls, scores: Scores) -> "_Mean":
        return cls(scores["return_mean"], scores["return_std"] / math.sqrt(scores["episodes"]))

    def beats(self, other: "_Mean", by: float = 0.0) -> bool:
        luck = _ERRORS * math.hypot(self.error, other.error)
        return self.value - other.value > max(by, luck, _ROUNDING * abs(other.value))


@dataclass(frozen=True)
class Ending:
    """What a finished run knows beside its CSV files."""

    final: Scores
    best: Scores
    share_at_bounds: float  # of the final evaluation's continuous actions
    is_game: bool


def diagnose(folder: Path, config: Config, ending: Ending) -> str | None:
    """The first cause that applies. Raises `BadInput` if the run's CSV files cannot be read."""
    steps, returns = read_numbers(folder / "episodes.csv", ["step", "return"]).T
    total = ending.final["step"]
    if not _return_shows_progress(config) or len(steps) < _FEWEST_EPISODES or total < _FEWEST_STEPS:
        return None
    fifths = [returns[np.ceil(5 * steps / total) == number] for number in range(1, 6)]
    start, final = _Mean.of(returns[: max(len(returns) // 20, 10)]), _Mean.of_scores(ending.final)
    # A game's rewards may cancel out, and a policy that starts well need not improve.
    has_to_improve = not (ending.is_game or config.run.init_from)

    usual = _Mean(float(np.median(returns)), 0.0)
    is_usual = returns == usual.value
    is_stuck = is_usual.all() or (is_usual.mean() >= _ALIKE and usual.value < returns.max())
    if has_to_improve and is_stuck and not final.beats(usual):
        return _no_reward(config, is_usual, usual.value)
    # The few episodes of the best evaluation may all be lucky, and then show no spread.
    spread = max(ending.best["return_std"], ending.final["return_std"])
    best = _Mean(ending.best["return_mean"], spread / math.sqrt(ending.best["episodes"]))
    if best.beats(start) and best.beats(final, _COLLAPSE * (best.value - start.value)):
        return (
            f"The policy collapsed from {format_score(best.value)} at step {ending.best['step']:,} "
            f"to {format_score(final.value)}. best.pt has the better one. Try {_lower_rate(config)}"
        )
    if min(map(len, fifths[3:])) < 3:
        return None
    before, last = map(_Mean.of, fifths[3:])
    if has_to_improve and not (final.beats(start) or last.beats(start)):
        return _no_progress(folder, config, ending)
    gain = last.value - start.value
    if gain > 0 and last.beats(before, _STILL_RISING * gain) and _evaluations_rise(folder, gain):
        return (
            f"The return was still rising, from {format_score(before.value)} to "
            f"{format_score(last.value)} between the last two fifths. Try steps={2 * total}"
        )
    return None


def _return_shows_progress(config: Config) -> bool:
    """Not where the run aims at something else, or its task changes under it."""
    run = config.run
    has_other_aim = config.algo.limit() or run.teacher or run.eval.metric != "return"
    has_other_env = run.eval.env.keys() - {"num_envs", "workers"}
    is_cut = run.eval.stop_at is not None or run.eval.better == "lower"
    return not (has_other_aim or has_other_env or is_cut or run.env.schedule or run.env.opponent)


def _no_reward(config: Config, is_usual: np.ndarray, usual: float) -> str:
    seen = "No reward was ever seen" if is_usual.all() else "A reward was hardly ever seen"
    curiosity, key = getattr(config.algo, "curiosity", None), f"steps={4 * config.run.steps}"
    if isinstance(curiosity, bool) and usual > 0:  # a wage for each step would fade `true`
        key = "algo.curiosity=0.03"
    elif curiosity is False:
        key = "algo.curiosity=true"
    return (
        f"{seen}: {is_usual.sum():,} of {len(is_usual):,} episodes returned "
        f"{format_score(usual)}. Try {key}"
    )


def _no_progress(folder: Path, config: Config, ending: Ending) -> str | None:
    """A good policy may well push as hard as it can, or have rewards that no critic foresees."""
    algo = config.algo
    if ending.share_at_bounds > _AT_BOUNDS:
        key = _lower_rate(config) if algo.normalize_obs else "algo.normalize_obs=true"
        return (
            f"The return has not risen, and {ending.share_at_bounds:.0%} of the actions sit at "
            f"their bounds. Try {key}"
        )
    explained = read_numbers(folder / "metrics.csv", ["train/explained_variance"])[:, 0]
    if len(explained) and np.median(explained[len(explained) // 2 :]) < _EXPLAINED:
        key = "algo.gamma=0.9" if config.run.network.memory else "network=lstm"
        return (
            "The return has not risen, and the critic explains almost none of it. The observation "
            f"may lack what the reward depends on. Try {key}"
        )
    return None


def _evaluations_rise(folder: Path, gain: float) -> bool:
    """Training returns also rise while noise fades, although the policy is no better."""
    steps, means = read_numbers(folder / "eval.csv", ["step", "return_mean"]).T
    earlier = means[steps <= 0.8 * steps.max(initial=0)]
    return not len(earlier) or means[-1] - earlier.max() > _STILL_RISING * gain


def _lower_rate(config: Config) -> str:
    return f"'algo.lr={{start:{value_at(config.algo.lr, 0) / 3:.1g},end:0}}'"
