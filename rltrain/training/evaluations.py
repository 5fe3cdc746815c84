"""When a run is evaluated, what its evaluations have shown, and the policy files they choose."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rltrain.data.episodes import Constraint
from rltrain.envs.video import Video
from rltrain.errors import Notify
from rltrain.maths.schedules import passes_multiple
from rltrain.networks.model import Model
from rltrain.policy.files import model_of
from rltrain.policy.trained import Policy
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.runtime.stopping import Stopped, StopRequests
from rltrain.runtime.storage import save_tensors
from rltrain.runtime.transfer import Replica
from rltrain.training.criterion import BY_RETURN, Criterion
from rltrain.training.evaluator import EvalOptions, Evaluator, Scores, VideoRecorder
from rltrain.training.metrics import MetricsReporter


class PolicyKeeper:
    """Keeps the latest, best and final evaluation, and writes `best.pt` and `last.pt`."""

    def __init__(
        self,
        folder: RunFolder,
        policy_file: Callable[[int, Scores | None], dict[str, Any]],
        limit: Constraint | None,
        criterion: Criterion = BY_RETURN,
    ) -> None:
        """`policy_file` makes a file's contents from the current weights, a step and scores."""
        self._folder, self._policy_file, self.limit = folder, policy_file, limit
        self.criterion = criterion
        self.latest: Scores | None = None
        self.final: Scores | None = None
        self.best: Scores | None = None
        self._best_policy: dict[str, Any] | None = None
        self.is_outdated = False  # `best` is from before a resume changed the evaluation

    def add(self, step: int, scores: Scores) -> None:
        """Take an evaluation, and write `best.pt` if it is the best so far."""
        self.latest = scores = {"step": step, **scores}
        # A tie goes to the policy that has trained longer.
        merit = self.criterion.merit
        if self.best is None or merit(scores, self.limit) >= merit(self.best, self.limit):
            self.best, self._best_policy = scores, self.policy_file(step)
            self.write_best()

    def outdate(self) -> None:
        """The evaluation has changed, so no score so far can be compared with new ones."""
        self.latest = self.final = None
        self.is_outdated = self.best is not None

    @contextmanager
    def best_weights_in(self, model: Model) -> Iterator[int]:
        """Lend `model` the best policy's weights. Gives the step that they are from."""
        assert self.best
        assert self._best_policy
        own = copy.deepcopy(model.state_dict())
        model.load_state_dict(self._best_policy["weights"])
        try:
            yield int(self.best["step"])
        finally:
            model.load_state_dict(own)

    def rescore(self, step: int, scores: Scores) -> None:
        """Give the best policy new scores, inside `best_weights_in`."""
        self.best = None
        self.add(step, scores)
        self.latest, self.is_outdated = None, False

    def final_at(self, step: int) -> Scores | None:
        """The final evaluation, unless the run has trained on since."""
        return self.final if self.final and self.final["step"] == step else None

    def policy_file(self, step: int) -> dict[str, Any]:
        """The contents of a policy file with the current weights."""
        return self._policy_file(step, self.final_at(step) or self.latest)

    def current_policy(self, step: int) -> Policy:
        """A copy of the policy as it is now. Using it changes nothing in the run."""
        contents = self.policy_file(step)
        return Policy(model_of(contents), copy.deepcopy(contents["origin"]))

    def write_best(self) -> None:
        """Make `best.pt` hold the best policy so far, or remove it if there is none."""
        folder, best = self._folder, self._best_policy
        if best is None:
            folder.write(lambda: (folder.path / "best.pt").unlink(missing_ok=True))
        else:
            folder.write(lambda: save_tensors(folder.path / "best.pt", "policy", best))

    def write_last(self, step: int) -> None:
        """Write the current weights to `last.pt`."""
        folder = self._folder
        folder.write(
            lambda: save_tensors(folder.path / "last.pt", "policy", self.policy_file(step))
        )

    def state_dict(self) -> dict[str, Any]:
        scores = {"latest": self.latest, "final": self.final, "best": self.best}
        return scores | {"best_policy": self._best_policy, "is_outdated": self.is_outdated}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A rank's file may be from a later save at the same step, which the leader never finished.
        own = state["latest"], state["final"], state["best"], state["is_outdated"]
        self.latest, self.final, self.best, self.is_outdated = ranks.from_leader(lambda: own)
        self._best_policy = copy.deepcopy(state["best_policy"])  # it outlives the mapped file


@dataclass(kw_only=True)
class Evaluations:
    """Evaluates a run. If a stop cuts that short, it raises `Stopped` and leaves no trace."""

    options: EvalOptions
    evaluator: Evaluator | None  # None with eval.episodes=0
    video_recorder: VideoRecorder | None
    model: Model
    replica: Replica  # the model's actor, as the evaluator plays it
    policies: PolicyKeeper
    reporter: MetricsReporter
    folder: RunFolder
    is_fine_tuning: bool  # the run starts from a policy, which best.pt has to beat
    env_timeout: str | None
    notify: Notify
    is_due: bool = False  # a periodic evaluation has yet to finish at this step

    def score_starting_policy(self, step: int, stops: StopRequests) -> None:
        """Evaluate what later policies have to beat: an outdated `best.pt`, or `init_from`."""
        policies, final = self.policies, not self.options.every  # on the same starts as those
        if self.evaluator and policies.is_outdated:
            try:
                with policies.best_weights_in(self.model) as best_step:
                    scores, _ = self._play(final, stops)
                    self.reporter.add_rescoring(best_step, scores)
                    policies.rescore(best_step, scores)
            finally:
                self.replica.sync()
        elif self.evaluator and self.is_fine_tuning and not (step or policies.best):
            self._keep(step, *self._play(final, stops))

    def note_round(self, before: int, step: int) -> None:
        """Set `is_due` after the round that went from `before` to `step`."""
        self.is_due = passes_multiple(before, step, self.options.every)

    def run_periodic(self, step: int, stops: StopRequests) -> None:
        """Run a periodic evaluation, unless this step has had one."""
        latest = self.policies.latest
        if self.evaluator and not (latest and latest["step"] == step):
            self._keep(step, *self._play(False, stops))
        self.is_due = False

    def lacks_final(self, step: int) -> bool:
        """Whether a run that ends at `step` still needs its final evaluation."""
        return self.evaluator is not None and not self.policies.final_at(step)

    def run_final(self, step: int, stops: StopRequests) -> None:
        """Run the final evaluation. It chooses `best.pt` only in a run without periodic ones."""
        if self.options.every:
            self.run_periodic(step, stops)
        scores, videos = self._play(True, stops)
        self.reporter.add_final_evaluation(scores)
        self.policies.final = {"step": step, **scores}
        if not self.options.every:
            self._keep(step, scores, videos)

    def has_reached_goal(self) -> bool:
        """Whether the latest evaluation has reached `eval.stop_at`."""
        policies, goal = self.policies, self.options.stop_at
        if policies.latest is None:
            return False
        return has_reached(policies.latest, goal, policies.limit, policies.criterion)

    def state_dict(self) -> dict[str, Any]:
        return {"is_due": self.is_due}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_due = state["is_due"] and bool(self.options.every)  # a resume may turn them off

    def _play(self, final: bool, stops: StopRequests) -> tuple[Scores, list[Video]]:
        assert self.evaluator
        self.replica.sync()  # the rounds of a warm-up do not
        generators = GlobalGenerators()  # an env may draw from them
        before = generators.state_dict()
        count = self.options.final_episodes if final else self.options.episodes
        videos: list[Video] = []
        try:
            with stops.hangs.timing(self.env_timeout):
                with self.reporter.evaluating(final) as self.evaluator.on_progress:
                    scores = self.evaluator.evaluate(count, final=final, stop=stops.poll)
                if scores and self.video_recorder and not (final and self.options.every):
                    videos = self.video_recorder.play(final=False, stop=stops.poll)
                    scores = scores if videos else {}
            if not scores:
                raise Stopped
        except BaseException:
            generators.load_state_dict(before)
            raise
        return scores, videos

    def _keep(self, step: int, scores: Scores, videos: list[Video]) -> None:
        """Make an evaluation a row of `eval.csv` and a candidate for `best.pt`."""
        self.reporter.add_evaluation(step, scores)
        self.policies.add(step, scores)
        if self.policies.criterion.value_in(scores) is None:
            self.notify(
                f"An evaluation has no number for eval.metric={self.options.metric}. Among such "
                "evaluations the return chooses best.pt. Does the env's last info hold it?"
            )
        if videos:
            name = f"videos/{step:012d}.mp4"
            self.folder.write(lambda: VideoRecorder.save(videos, self.folder.path / name))


def has_reached(
    scores: Scores, goal: float | None, limit: Constraint | None, by: Criterion = BY_RETURN
) -> bool:
    """Whether an evaluation's metric is as good as `goal`, inside any cost limit."""
    if goal is None or by.value_in(scores) is None:
        return False
    return by.merit(scores, limit) >= (0, by.sign * goal)
