"""A vector of envs that live in worker processes, several in each, over shared memory."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import Any

import numpy as np

from rltrain.envs.restarts import Restarts
from rltrain.envs.restore import journal
from rltrain.envs.restore.checksums import StateChecksums
from rltrain.envs.sending import pack_definitions
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.interface import CannotRestore, Core, StepResult, TooManyInstances
from rltrain.envs.vector.worker import worker_layout
from rltrain.envs.vector.worker_handles import Handle, Inbox, LocalWorker, WorkerProcess
from rltrain.errors import BadInput, EnvFailure, Notify, RunFailure
from rltrain.spaces.observations import Arrays
from rltrain.system.shared_memory import new_shared_memory, shared_arrays

_LONGEST_PAUSE = 60  # seconds between two tries to make an env anew

Arguments = Callable[[range], tuple[Any, ...]]  # of a request, for the worker of these envs


class WorkerEnvs:
    """A `VectorEnv` that gives the same results, and the same state, as `JournaledEnvs`."""

    def __init__(
        self,
        options: EnvOptions,
        count: int,
        workers: int,
        notify: Notify,
        context: EnvContext,
        restarts: Restarts | None = None,
        takes_a_share: bool = False,
    ) -> None:
        """With `takes_a_share`, this process steps some of the envs instead of waiting."""
        self.count, self.device, self._progress = count, None, context.progress
        self.core: Core = self
        self.doubt: str | None = None
        self._restarts, self._most_restarts = restarts or Restarts(), options.restarts
        self.absent_rows, self.inbox = options.restarts > 0, Inbox()
        self._seeds = [0] * count  # of the latest reset or restart
        shares = min(workers + 1, count) if takes_a_share else workers
        self.processes = shares - takes_a_share
        edges = [count * share // shares for share in range(shares + 1)]
        with ExitStack() as cleanup:
            memory, files = cleanup.enter_context(new_shared_memory())
            self.guest_memory, guest_files = cleanup.enter_context(new_shared_memory())
            self.workers: list[Handle] = []
            for own in (range(*span) for span in pairwise(edges)):
                if takes_a_share and not self.workers:
                    self.workers.append(LocalWorker(own))
                else:
                    self.workers.append(WorkerProcess(own, files + guest_files, options.timeout))
                cleanup.callback(self.workers[-1].end)
            self._set_up: dict[str, Arguments] = {}  # the requests that a new worker gets
            definitions = pack_definitions(options)
            self.set_up("prepare", lambda own: (sys.path, definitions))
            spaces = self.set_up("make", lambda own: (options, own, context))
            self.observations, self.actions, notices = spaces[0]
            if any(other[:2] != spaces[0][:2] for other in spaces):
                raise BadInput("The envs, or the tasks, need equal spaces. Wrap them to match.")
            for notice in notices:
                notify(notice)
            shared = shared_arrays(memory, worker_layout(self.observations, self.actions, count))
            self.set_up("share", lambda own: (memory, count))
            self._cleanup = cleanup.pop_all()
        for worker in self.workers:
            if isinstance(worker, WorkerProcess):
                worker.pulse = shared["pulse"][worker.numbers.start :].data
        self._actions, self._costs = shared["actions"], shared["cost"]
        self._is_closing = shared["is_closing"]
        self._result = StepResult.of(shared)
        self._result.present = np.ones(count, bool) if self.absent_rows else None

    def set_up(self, request: str, arguments: Arguments) -> list[Any]:
        """Ask this of every worker, and later of each that takes the place of a failed one."""
        self._set_up[request] = arguments
        answers = self._ask(self.workers, request, arguments)
        for answer in answers.values():
            some_worked = any(isinstance(other, tuple) for other in answers.values())
            if request == "make" and type(answer) is RunFailure and some_worked:
                raise TooManyInstances.after(answer.last_line_of_cause() or answer)
        return _results(answers)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start an episode for each seed. Any other envs show a copy of the first."""
        self._seeds[: len(seeds)] = seeds
        wanted = [worker for worker in self.workers if worker.numbers.start < len(seeds)]
        answers = self._ask(
            wanted, "reset", lambda own: (seeds[own.start : own.stop], self._progress)
        )
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                self.restart(worker, answer)
        for rows in self._result.obs.values():
            rows[len(seeds) :] = rows[0]
        return self._result.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        def stepped(own: range) -> list[int] | None:
            return None if only is None else [env - own.start for env in only if env in own]

        self._actions[:], result = actions, self._result
        result.last_infos, result.broken = {}, []
        if result.present is not None:
            result.present[:] = True
        wanted = [worker for worker in self.workers if stepped(worker.numbers) != []]
        answers = self._ask(wanted, "step", lambda own: (stepped(own), self._progress))
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                self.restart(worker, answer)
                self._costs[worker.numbers] = 0.0
                result.break_off(list(worker.numbers))
            else:
                result.last_infos |= answer[0]
                result.cost = self._costs if answer[1] else result.cost
        return result

    def restart(self, worker: Handle, failure: Exception) -> list[int]:
        """Replace a failed worker, or raise its `failure`. Returns its new episodes' seeds."""
        if not (isinstance(failure, EnvFailure) and isinstance(worker, WorkerProcess)):
            raise failure
        pause = 0
        while True:
            self._restarts.add(failure, self._most_restarts)
            worker.ask("close")
            worker.end()
            time.sleep(pause)  # a simulator that is down may take a while to come back
            worker.start()
            for env in worker.numbers:  # the old ones might fail in the same way
                self._seeds[env] = int(
                    np.random.SeedSequence(self._seeds[env]).generate_state(1)[0]
                )
            seeds = [self._seeds[env] for env in worker.numbers]
            try:
                for request, arguments in self._set_up.items():
                    _results(self._ask([worker], request, arguments))
                worker.ask("reset", seeds, self._progress)
                _results(self._answers([worker]))
                return seeds
            except (RunFailure, TooManyInstances) as error:
                failure, pause = EnvFailure(str(error)), min(2 * pause or 1, _LONGEST_PAUSE)
                failure.__cause__ = error.__cause__

    def advance(self, progress: float) -> None:
        self._progress = progress

    def arrays(self) -> Arrays:
        return self._result.obs

    def state_dict(self) -> dict[str, Any]:
        answers = self._ask(self.workers, "state_dict")
        try:
            return journal.joined(_results(answers)) | {"seeds": list(self._seeds)}
        except EnvFailure as error:  # the next step finds that worker gone
            raise CannotRestore(f"an env failed while it was saved: {error}") from None

    def restore(self, state: dict[str, Any]) -> Arrays:
        self._seeds = list(state.get("seeds", state["keys"]))  # if it was saved without workers
        answers = self._ask(self.workers, "restore", lambda own: (journal.part(state, own),))
        for worker, answer in answers.items():
            if isinstance(answer, EnvFailure):
                self.restart(worker, answer)
                answers[worker] = CannotRestore("an env failed while its episode was played again")
        self.doubt = next(filter(None, _results(answers)), None)
        return self._result.obs

    def checksums(self) -> list[StateChecksums]:
        return [each for own in _results(self._ask(self.workers, "checksums")) for each in own]

    def rewind(self) -> None:
        for worker, answer in self._ask(self.workers, "rewind").items():
            if isinstance(answer, Exception):
                self.restart(worker, answer)

    def close(self) -> None:
        self._is_closing[:] = True
        for worker in self.workers:
            worker.ask("close")
        self._cleanup.close()

    def _ask(
        self, workers: Sequence[Handle], request: str, arguments: Arguments = lambda own: ()
    ) -> dict[Handle, Any]:
        """Each worker's answer, in their order. A failure is an exception, which is not raised."""
        for worker in workers:
            worker.ask(request, *arguments(worker.numbers))
        return self._answers(workers)

    def _answers(self, workers: Sequence[Handle]) -> dict[Handle, Any]:
        answers, busy = dict.fromkeys(workers), list(workers)
        while busy:
            for worker, answer in self.inbox.take(busy):
                answers[worker] = answer
                busy.remove(worker)
        return answers


def _results(answers: Mapping[Handle, Any]) -> list[Any]:
    for answer in answers.values():
        if isinstance(answer, Exception):
            raise answer
    return list(answers.values())


def ask_a_spare_worker(options: EnvOptions, request: str, *arguments: Any) -> Any:
    """The answer of a process that ends afterwards, or None if it fails."""
    worker, inbox = WorkerProcess(range(1), [], options.timeout), Inbox()
    try:
        with suppress(BadInput, RunFailure):
            for words in (("prepare", sys.path, pack_definitions(options)), (request, *arguments)):
                worker.ask(*words)
                (result,) = _results(dict(inbox.take([worker])))
            return result
    finally:
        worker.end()
    return None
