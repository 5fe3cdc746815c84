"""`compare baselines=`: plays each baseline as a run's own evaluation was played."""

from collections.abc import Collection
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltrain.cli.policy_envs import Subject, scripted_entrant
from rltrain.cli.scoring import ScoringOptions, score
from rltrain.collecting.playing import Entrant
from rltrain.config.options import parse
from rltrain.envs.spec import is_scripted
from rltrain.errors import BadInput
from rltrain.policy.trained import load
from rltrain.reports.catalogue import StoredRun
from rltrain.reports.metrics import Metric
from rltrain.reports.text import printable
from rltrain.runs.labelled import read_result
from rltrain.runs.settings import learning_settings, spelled
from rltrain.runs.terminal import Terminal

# These change what a learner sees or how it trains, and no baseline's score.
_OF_THE_LEARNER = {"privileged", "central_critic", "pool", "stagger", "num_envs", "nested_kwargs"}


class Baselines:
    """Finds those that `listed` names. Runs that pose the same episodes share one evaluation."""

    def __init__(self, listed: str, metric: Metric, taken: Collection[str]) -> None:
        """`taken` are the names of the groups."""
        inside = listed[1:-1] if listed.startswith("[") and listed.endswith("]") else listed
        self.names = [name.strip().strip("'\"") for name in inside.split(",")]
        if not all(self.names) or len({*self.names, *taken}) < len(self.names) + len(set(taken)):
            raise BadInput(
                "baselines needs names that differ from each other and from the groups': "
                "'baselines=[random,./pid.py:control]'"
            )
        if not metric.field:
            raise BadInput(
                f"A baseline is only evaluated, so it has no {metric.tag}. Choose a metric of the "
                "evaluations, or leave baselines out."
            )
        self._metric, self._terminal = metric, Terminal()
        self._found = {name: _find(name) for name in self.names}
        self._scores: dict[str, dict[str, Any]] = {}

    def score(self, name: str, run: StoredRun) -> tuple[dict[str, Any], str]:
        """The baseline's scores in the run's evaluation, and a text for that problem."""
        label, episodes = self._metric.label, self._metric.evaluation(run)["episodes"]
        settings = result.settings if label and (result := read_result(run.path, label)) else {}
        options = parse(ScoringOptions, settings | {"episodes": episodes})
        subject = options.policy_subject(run.path)
        seeds, _, cap = options.with_defaults(subject.origin)
        env = learning_settings({"env": subject.env.model_dump(exclude=_OF_THE_LEARNER)})
        problem = spelled([env, cap, subject.origin["constraint"]])
        key = spelled([name, problem, seeds.seed, episodes, subject.env.num_envs])
        if key not in self._scores:
            self._terminal.say(printable(f"Scoring {name} as {run.path} was scored."))
            with chdir(Path.cwd()):  # an env may change it
                self._scores[key] = score(self._playing(name, subject), options, self._terminal)
        return self._scores[key], problem

    def _playing(self, name: str, subject: Subject) -> Subject:
        entrant, deterministic = self._found[name]
        origin = {**subject.origin, "deterministic": deterministic}
        return replace(subject.played_by(entrant), origin=origin)


def _find(name: str) -> tuple[Entrant, bool]:
    """The entrant, and whether it plays without sampling, as a policy does in its own run."""
    if is_scripted(name):
        return scripted_entrant(name), True
    policy = load(path := Path(name).expanduser(), trust_code=path.is_dir())
    return Entrant(name, policy.model, policy.model.architecture), policy.origin["deterministic"]
