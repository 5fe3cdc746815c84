"""The training loop. It serves every algorithm and names none."""

from dataclasses import dataclass
from time import perf_counter

from rltrain.algorithms.interface import Algorithm
from rltrain.collecting.interface import Collector
from rltrain.compile.compiler import Compiler
from rltrain.data.rollout import Rollout
from rltrain.envs.restarts import Restarts
from rltrain.maths.schedules import passes_multiple
from rltrain.networks.user_modules import PythonAttributes
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.runtime.devices import using_threads, wait_for
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.runtime.state import Stateful, StateGroup
from rltrain.runtime.stopping import Stop, Stopped, StopRequests
from rltrain.runtime.transfer import Replica
from rltrain.training.evaluations import Evaluations, PolicyKeeper
from rltrain.training.metrics import MetricsReporter


@dataclass(kw_only=True)
class Trainer:
    """Collects and learns in rounds, and evaluates, logs and saves between them."""

    total_steps: int  # `steps`, rounded up to the end of a round
    log_every: int
    collector: Collector
    algorithm: Algorithm
    replica: Replica  # the actor on the inference device
    compiler: Compiler
    evaluations: Evaluations
    policies: PolicyKeeper
    reporter: MetricsReporter
    checkpoints: Checkpoints
    folder: RunFolder
    restarts: Restarts
    acting_threads: int | None = None  # if not as many as for learning

    def __post_init__(self) -> None:
        # A resume cannot load the Python attributes of a user's modules, so it compares them.
        self.attribute_checksums = PythonAttributes(self.algorithm.model)
        self._learns_on_a_gpu = self.replica.source.type != "cpu"

    def run(self, stops: StopRequests) -> Stop | None:
        """Train to the end, or until a stop is asked for. Either way the run is saved."""
        self.replica.sync()
        try:
            self.evaluations.score_starting_policy(self.step, stops)
            if self.evaluations.is_due:  # the run was stopped in that evaluation
                self._between_rounds(self.step, stops)
            while not self.is_done():
                if _agreed_stop(stops):
                    raise Stopped
                before = self.step
                self.advance()
                stops.hangs.allow_for_envs(self.collector.seconds["envs"])
                self.evaluations.note_round(before, self.step)
                self._between_rounds(before, stops)
            self._finish(stops)
        except Stopped:
            self.save()
            return _agreed_stop(stops)
        return None

    def advance(self) -> None:
        self.train_one_round()

    def train_one_round(self) -> None:
        """Collect a round, learn from it, and send the new weights to the inference device."""
        progress = self.step / self.total_steps
        rollout = self.collect(progress)
        started = perf_counter()
        self.algorithm.update(rollout, progress)
        if self.collector.needs_the_policy():
            self.replica.sync()
        if self._learns_on_a_gpu:
            wait_for(self.replica.source)  # it has only queued the update so far
        seconds = self.collector.seconds | {"update": perf_counter() - started}
        self.reporter.add_round(self.step, rollout, seconds)

    def collect(self, progress: float) -> Rollout:
        if not self.acting_threads:
            return self.collector.collect(progress)
        with using_threads(self.acting_threads):
            return self.collector.collect(progress)

    def _between_rounds(self, before: int, stops: StopRequests) -> None:
        """Do what has fallen due since the step `before`."""
        evaluates = self.evaluations.is_due
        if evaluates or self.is_done():  # a save may come between here and the log
            self.reporter.hold_learning(self.step, self.algorithm.take_metrics)
        if evaluates:
            self.evaluations.run_periodic(self.step, stops)
        if self.is_done():
            return  # `_finish` logs and saves, after the final evaluation
        if evaluates or passes_multiple(before, self.step, self.log_every):
            self.log()
        if self.checkpoints.is_due(before, self.step):
            self.save()

    def _finish(self, stops: StopRequests) -> None:
        """Run the final evaluation and log it, unless a resumed run has done so already."""
        if self.evaluations.lacks_final(self.step):
            self.save()  # a fault in the evaluation must not cost the training
            self.evaluations.run_final(self.step, stops)
        if self.reporter.logged_step < self.step:
            self.log()
        self.save()

    def log(self) -> None:
        """Write a row of metrics."""
        self.reporter.hold_learning(self.step, self.algorithm.take_metrics)
        self.reporter.log(self.step)

    def save(self) -> None:
        """Write a checkpoint, `last.pt` and the step in `run.json`."""
        self.reporter.logs.flush()  # the checkpoint counts their rows
        self.checkpoints.save(self.step, self.state().state_dict())
        self.policies.write_last(self.step)
        csv_files = self.reporter.logs.state_dict()  # so that `compare` can tell if one was edited
        self.folder.update_info(step=self.step, records=csv_files)

    def state(self, **more: Stateful) -> StateGroup:
        """All that a checkpoint holds. `resume.py` loads it."""
        return StateGroup(
            restarts=self.restarts,  # first: restoring the envs may add to them
            collector=self.collector,
            algorithm=self.algorithm.state,
            attributes=self.attribute_checksums,
            compiler=self.compiler,
            evaluations=self.evaluations,
            policies=self.policies,
            metrics=self.reporter,
            logs=self.reporter.logs,
            **more,
            global_generators=GlobalGenerators(),  # last: restoring the envs may draw from them
        )

    def is_done(self) -> bool:
        """Whether the run has taken all its steps, or has reached `eval.stop_at`."""
        return self.step >= self.total_steps or self.evaluations.has_reached_goal()

    @property
    def step(self) -> int:
        """The env steps taken so far. A run that learns from data alone counts its updates."""
        return self.collector.step


def _agreed_stop(stops: StopRequests) -> Stop | None:
    """A request to one rank stops all of them."""
    own = stops.poll()
    for stop in ranks.pooled([own] if own else []):
        stops.request(stop.reason, stop.exit_status)
        return stop
    return None
