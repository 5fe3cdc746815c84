"""The training loop. It serves every algorithm and names none."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from rltrain.algorithms.interface import Algorithm
from rltrain.collecting.collector import Collector
from rltrain.compile.compiler import Compiler
from rltrain.envs.video import Video
from rltrain.maths.schedules import passes_multiple
from rltrain.networks.user_modules import PythonAttributes
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.runtime.devices import using_threads, wait_for
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.runtime.state import StateGroup
from rltrain.runtime.stopping import Stop, StopRequests
from rltrain.runtime.transfer import Replica
from rltrain.training.evaluate import EvalOptions, Evaluator, Scores, VideoRecorder
from rltrain.training.metrics import Monitor
from rltrain.training.offline import Pacer
from rltrain.training.scoreboard import Scoreboard


@dataclass(kw_only=True)
class Trainer:
    """Collects and learns in rounds, and evaluates, logs and saves between them."""

    steps: int  # a whole number of rounds
    log_every: int
    eval: EvalOptions
    collector: Collector | Pacer
    algorithm: Algorithm
    compiler: Compiler
    replica: Replica
    evaluator: Evaluator | None
    video_recorder: VideoRecorder | None
    monitor: Monitor
    scoreboard: Scoreboard
    checkpoints: Checkpoints
    folder: RunFolder
    acting_threads: int | None = None  # if not as many as for learning
    is_fine_tuning: bool = False  # it starts from a policy, which best.pt has to beat

    def __post_init__(self) -> None:
        self.attributes = PythonAttributes(self.algorithm.model)
        self._learns_on_a_gpu = self.replica.source.type != "cpu"

    def run(self, stops: StopRequests) -> Stop | None:
        """Train to the end, or until a stop is asked for. Either way the run is saved."""
        self.replica.sync()
        if not self.score_what_to_beat(stops.poll):
            self.save()
            return _agreed_stop(stops)
        monitor = self.monitor
        monitor.owes_evaluation &= bool(self.eval.every)  # a resume may turn evaluations off
        while monitor.owes_evaluation or not self.is_done():
            if stop := _agreed_stop(stops):
                self.save()
                return stop
            before = self.step
            if not monitor.owes_evaluation:  # else a stop cut it short, and this run is resumed
                self.train_one_round()
                stops.hang_watch.allow_for(self.collector.seconds["envs"])
                monitor.owes_evaluation = passes_multiple(before, self.step, self.eval.every)
            evaluating = monitor.owes_evaluation
            if evaluating and not self.evaluate(stops.poll):
                continue
            monitor.owes_evaluation = False
            if self.is_done():
                break
            if evaluating or passes_multiple(before, self.step, self.log_every):
                self.log()
            if self.checkpoints.is_due(before, self.step):
                self.save()
        return self.finish(stops)

    def score_what_to_beat(self, stop: Callable[[], object]) -> bool:
        """Evaluate an outdated `best.pt`, or the policy of `init_from`. False if `stop` ends it."""
        board, final = self.scoreboard, not self.eval.every  # on the starts of their rivals
        if self.evaluator and board.is_outdated:
            with board.best_weights_in(self.algorithm.model) as step:
                self.replica.sync()
                if scores := self._play(final, stop)[0]:
                    self.monitor.add_rescoring(step, scores)
                    self.folder.write(lambda: board.rescore(step, scores))
            self.replica.sync()
            return bool(scores)
        if self.evaluator and self.is_fine_tuning and not (self.step or board.best):
            scores, videos = self._play(final, stop)
            if scores:
                self.record(scores, videos)
            return bool(scores)
        return True

    def train_one_round(self) -> None:
        """Collect a round, learn from it, and send the new weights to the inference device."""
        progress = self.step / self.steps
        with using_threads(self.acting_threads) if self.acting_threads else nullcontext():
            rollout, episodes = self.collector.collect(progress)
        started = perf_counter()
        self.algorithm.update(rollout, progress)
        if self.collector.needs_the_policy():
            self.replica.sync()
        if self._learns_on_a_gpu:
            wait_for(self.replica.source)  # it has only queued the update so far
        seconds = self.collector.seconds | {"update": perf_counter() - started}
        self.monitor.add_round(self.step, episodes, seconds)

    def finish(self, stops: StopRequests) -> Stop | None:
        """Run the final evaluation, log and save, unless a resumed run has done so already."""
        if self.evaluator and not self.scoreboard.final_at(self.step):
            self.save()  # a fault or a stop in the evaluations must not cost the training
            self.replica.sync()  # the run may end in its warm-up
            is_whole = not self.eval.every or self.evaluate(stops.poll)
            scores, videos = self._play(True, stops.poll) if is_whole else ({}, [])
            if not scores:
                self.save()
                return _agreed_stop(stops)
            self.monitor.add_final_evaluation(scores)
            self.scoreboard.final = {"step": self.step, **scores}
            if not self.eval.every:
                self.record(scores, videos)
        if self.monitor.logged_step < self.step:
            self.log()
        self.save()
        return None

    def evaluate(self, stop: Callable[[], object] = lambda: None) -> bool:
        """Run a periodic evaluation, unless this step has had one. False if `stop` ended it."""
        latest = self.scoreboard.latest
        if self.evaluator and not (latest and latest["step"] == self.step):
            self.replica.sync()  # a warm-up's rounds do not
            scores, videos = self._play(False, stop)
            if not scores:
                return False
            self.record(scores, videos)
        return True

    def record(self, scores: Scores, videos: Sequence[Video] = ()) -> None:
        """Keep an evaluation as a row of `eval.csv`, and as a candidate for `best.pt`."""
        self.monitor.add_evaluation(self.step, scores)
        self.folder.write(lambda: self.scoreboard.add(self.step, scores))
        if videos and (video_recorder := self.video_recorder):
            name = f"videos/{self.step:012d}.mp4"
            self.folder.write(lambda: video_recorder.save(videos, self.folder.path / name))

    def log(self) -> None:
        """Write a row of metrics."""
        self.monitor.log(self.step, self.algorithm.take_metrics())

    def save(self) -> None:
        """Write a checkpoint, `last.pt` and the step in `run.json`."""
        state = self.state().state_dict()
        if ranks.count() == 1:
            self.folder.write(lambda: self.checkpoints.save(self.step, state, self.folder.info))
        else:  # one rank alone cannot try again
            self.checkpoints.move_to(ranks.from_leader(self.folder.locate))
            self.checkpoints.save(self.step, state, self.folder.info)
        if ranks.leads():
            self.folder.write(lambda: self.scoreboard.write_last(self.step))
            self.folder.update_info(step=self.step, records=self.monitor.written())

    def move_to(self, path: Path) -> None:
        """Write to another folder from now on."""
        for part in (self.checkpoints, self.scoreboard, self.monitor):
            part.move_to(path)

    def is_done(self) -> bool:
        """Whether the run has taken all its steps, or has reached `eval.stop_at`."""
        return self.step >= self.steps or self.scoreboard.has_reached(self.eval.stop_at)

    @property
    def step(self) -> int:
        """The env steps taken so far."""
        return self.collector.step

    def state(self) -> StateGroup:
        """All that a checkpoint holds."""
        return StateGroup(
            collector=self.collector,
            algorithm=self.algorithm.state,
            attributes=self.attributes,
            compiler=self.compiler,
            monitor=self.monitor,
            scoreboard=self.scoreboard,
            global_generators=GlobalGenerators(),  # last: restoring the envs may draw from them
        )

    def _play(self, final: bool, stop: Callable[[], object]) -> tuple[Scores, list[Video]]:
        """An evaluation's scores and videos. One that `stop` ends has none, and leaves no trace."""
        assert self.evaluator
        generators = GlobalGenerators()  # an env may draw from them
        before = generators.state_dict()
        count = self.eval.final_episodes if final else self.eval.episodes
        with self.monitor.evaluating(final) as self.evaluator.on_progress:
            scores, videos = self.evaluator.evaluate(count, final=final, stop=stop), []
        if scores and self.video_recorder and not (final and self.eval.every):
            videos = self.video_recorder.play(final=False, stop=stop)
            scores = scores if videos else {}
        if not scores:
            generators.load_state_dict(before)
        return scores, videos


def _agreed_stop(stops: StopRequests) -> Stop | None:
    """A request to one rank stops all of them."""
    own = stops.poll()
    for stop in ranks.pooled([own] if own else []):
        stops.request(stop.reason, stop.exit_status)
        return stop
    return None
