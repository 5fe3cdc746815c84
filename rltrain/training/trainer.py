"""The training loop. It serves every algorithm and names none."""

from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter

from rltrain.algorithms.interface import Algorithm
from rltrain.maths.schedules import passes_multiple
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.runtime.devices import using_threads, wait_for
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.runtime.state import StateGroup
from rltrain.runtime.stopping import Stop, StopRequests
from rltrain.runtime.transfer import Replica
from rltrain.training.collector import Collector
from rltrain.training.evaluation import EvalOptions, Evaluator, Scores
from rltrain.training.filming import Filming
from rltrain.training.monitor import Monitor
from rltrain.training.scoreboard import Scoreboard


@dataclass(kw_only=True)
class Trainer:
    steps: int  # a whole number of rounds
    log_every: int
    eval: EvalOptions
    collector: Collector
    algorithm: Algorithm
    replica: Replica
    evaluator: Evaluator | None
    filming: Filming | None
    monitor: Monitor
    scoreboard: Scoreboard
    checkpoints: Checkpoints
    folder: RunFolder
    acting_threads: int | None = None  # if not as many as for learning

    def run(self, stops: StopRequests) -> Stop | None:
        """Train to the end, or until a stop is asked for. Either way the run is saved."""
        self.replica.sync()
        while not self.is_done():
            if stop := _agreed_stop(stops):
                self.save()
                return stop
            before = self.step
            self.train_one_round()
            evaluating = passes_multiple(before, self.step, self.eval.every)
            if evaluating:
                self.evaluate()
            if self.is_done():
                break
            if evaluating or passes_multiple(before, self.step, self.log_every):
                self.log()
            if self.checkpoints.is_due(before, self.step):
                self.save()
        return self.finish(stops)

    def train_one_round(self) -> None:
        """Collect a round, learn from it, and send the new weights to the inference device."""
        progress = self.step / self.steps
        with using_threads(self.acting_threads) if self.acting_threads else nullcontext():
            rollout, episodes = self.collector.collect(progress)
        started = perf_counter()
        self.algorithm.update(rollout, progress)
        if self.collector.needs_the_policy():
            self.replica.sync()
        wait_for(self.replica.source)  # a GPU has only queued the update so far
        seconds = self.collector.seconds | {"update": perf_counter() - started}
        self.monitor.add_round(self.step, episodes, seconds)

    def finish(self, stops: StopRequests) -> Stop | None:
        """Run the final evaluation, log and save, unless a resumed run has done so already."""
        if self.evaluator and not self.scoreboard.final_at(self.step):
            self.save()  # a fault or a stop in the evaluations must not cost the training
            self.replica.sync()  # the run may end in its warm-up
            if self.eval.every:
                self.evaluate()
            scores = self.evaluator.evaluate(self.eval.final_episodes, final=True, stop=stops.poll)
            if not scores:
                self.save()
                return _agreed_stop(stops)
            self.monitor.add_final_evaluation(scores)
            self.scoreboard.final = {"step": self.step, **scores}
            if not self.eval.every:
                self.record(scores)
        if self.monitor.logged_step < self.step:
            self.log()
        self.save()
        return None

    def evaluate(self) -> None:
        """Run a periodic evaluation, unless this step has had one."""
        latest = self.scoreboard.latest
        if self.evaluator and not (latest and latest["step"] == self.step):
            self.replica.sync()  # a warm-up's rounds do not
            self.record(self.evaluator.evaluate(self.eval.episodes, final=False))

    def record(self, scores: Scores) -> None:
        self.monitor.add_evaluation(self.step, scores)
        self.scoreboard.add(self.step, scores)
        if self.filming:
            self.filming.film(self.folder.path / "videos" / f"{self.step:012d}.mp4", final=False)

    def log(self) -> None:
        self.monitor.log(self.step, self.algorithm.take_metrics())

    def save(self) -> None:
        self.checkpoints.save(self.step, self.state().state_dict())
        if ranks.leads():
            self.scoreboard.write_last(self.step)
            self.folder.update_info(step=self.step)

    def is_done(self) -> bool:
        return self.step >= self.steps or self.scoreboard.has_reached(self.eval.stop_at)

    @property
    def step(self) -> int:
        return self.collector.step

    def state(self) -> StateGroup:
        return StateGroup(
            collector=self.collector,
            algorithm=self.algorithm.state,
            monitor=self.monitor,
            scoreboard=self.scoreboard,
            global_generators=GlobalGenerators(),  # last: restoring the envs may draw from them
        )


def _agreed_stop(stops: StopRequests) -> Stop | None:
    """A request to one rank stops all of them."""
    own = stops.poll()
    for stop in ranks.pooled([own] if own else []):
        stops.request(stop.reason, stop.exit_status)
        return stop
    return None
