"""Puts baselines among the groups of a ranking, and pairs each run with its own baseline score."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rltrain.errors import Notify
from rltrain.reports.catalogue import StoredRun
from rltrain.reports.comparison import Difference, Ranking, Standing, put_in_order, standing_of
from rltrain.reports.groups import Group
from rltrain.reports.metrics import COST, SUCCESS, Metric
from rltrain.reports.statistics import student_interval

# Gives a baseline's scores in a run's evaluation, and a text that tells unlike problems apart.
Score = Callable[[str, StoredRun], tuple[dict[str, Any], str]]
_Scored = dict[int | None, tuple[StoredRun, float]]  # by seed


def add_baselines(
    ranking: Ranking, metric: Metric, names: Sequence[str], score: Score, notify: Notify
) -> None:
    """Give each env a standing for each of `names`, and each group its differences from them."""
    for env, standings in ranking.items():
        groups = list(standings)
        for name in names:
            problems = _play(name, groups, metric, score, notify)
            if len(problems) > 1:
                notify(
                    f"The groups on {env} are evaluated differently, so {name} has several rows."
                )
            for first, scored in problems:
                label = f"{name} (as for {first})" if len(problems) > 1 else name
                by_seed = [scored[seed] for seed in sorted(scored, key=lambda seed: seed or 0)]
                group = Group(env, {}, [run for run, _ in by_seed], label)
                standings.append(standing_of(group, by_seed, metric))
        put_in_order(standings, metric)


def _play(
    name: str, groups: list[Standing], metric: Metric, score: Score, notify: Notify
) -> list[tuple[str, _Scored]]:
    """For each problem that groups pose, the first such group and the baseline's scores."""
    problems: dict[str, tuple[str, _Scored]] = {}
    for standing in groups:
        gaps = []
        for run, own in zip(standing.runs, standing.scores, strict=True):
            scores, problem = score(name, run)
            if metric.field in (SUCCESS.field, COST.field):  # an env may report them only if true
                scores = {str(metric.field): 0.0} | scores
            played = replace(run, info={"final_evaluation": scores}, algo=name, is_baseline=True)
            if (theirs := metric.final(played)) is None:
                notify(
                    f"{name} has no {metric.name} on the seeds of {run.path}, which is not paired."
                )
                continue
            _, scored = problems.setdefault(problem, (standing.group.label, {}))
            scored.setdefault(run.seed, (played, theirs))
            gaps.append(own - theirs)
        if gaps:
            standing.differences[name] = Difference(statistics.mean(gaps), student_interval(gaps))
    return list(problems.values())
