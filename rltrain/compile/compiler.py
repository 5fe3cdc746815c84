"""Runs functions eagerly, as native code or as CUDA graphs, behind one callable."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch

from rltrain.compile import self_check
from rltrain.compile.cuda_graph import GraphedFunction, capture
from rltrain.compile.python_state import Snapshot
from rltrain.compile.recorder import is_a_users_method
from rltrain.compile.recording import Function, Recording, record
from rltrain.compile.self_check import CheckResult
from rltrain.compile.tape import Tape, planned
from rltrain.compile.trace import Untraceable
from rltrain.errors import Notify

T = TypeVar("T")
Waiting = Callable[[], AbstractContextManager[object]]  # shows the user that a slow build is on
Code = Callable[[], object]

PASSED, FAILED, AT_FIRST_CALL = "passed", "failed", "left for its first call"
_SAVED = "calls", "owes_a_check", "eager_because"  # of each program
DIFFERED = "differed from eager torch when it was compiled"


class CannotCompile(Exception):
    """Some function has to run eagerly. The message says why."""


class Program:
    """Calls a function (see `recording.py`): eagerly, until its compiler gives it other code.

    Where a user's code is involved, each call first compares the Python state that the function can
    reach. Calls 1, 2, 4, 8 and so on also record the function again, for state that cannot be seen.
    """

    def __init__(self, function: Function, name: str, checked_by: Function | None) -> None:
        self.function, self.name, self.checked_by = function, name, checked_by
        self.code: Code = function
        self.calls = 0  # counted only while it is watched
        self.owes_a_check = False  # on real inputs, since made-up ones have not proved it
        self.eager_because: str | None = None
        self.on_fallback: Callable[[str], None] = lambda reason: None
        self._compiled: Code = function
        self._watched: Recording | None = None
        self._state = Snapshot()
        self._passes_check: Callable[[], bool] = lambda: True

    def __call__(self) -> None:
        if tape := planned():
            self._add_to(tape)
        else:
            self.code()

    def is_compiled(self) -> bool:
        return self.code is not self.function

    def use(self, code: Code, watched: Recording | None, check: Callable[[], bool]) -> None:
        """Run `code` while the function is as `watched`, and if any `check` that it owes passes."""
        self._compiled, self._watched, self._passes_check = code, watched, check
        self._state = watched.state.without_generators() if watched else Snapshot()
        self.code = self._run_if_right if watched or self.owes_a_check else code

    def is_due_for_a_look(self, calls: int = 1) -> bool:
        """Whether one of the coming `calls` is the first, second, fourth, eighth and so on."""
        return (self.calls + calls).bit_length() > self.calls.bit_length()

    def look(self, record_again: bool = True) -> None:
        """Fall back if the function no longer does what was recorded."""
        if not (watched := self._watched):
            return
        try:
            for slot in self._state.changed():
                raise watched.refusal(f"{slot.label} has changed since it was compiled", slot)
            if record_again:
                with torch.enable_grad():  # as when it was compiled
                    now = record(self.function)
                watched.check_same_as(now, "it no longer does what was compiled")
        except Untraceable as error:
            self.fall_back(f"cannot be traced: {error}")

    def fall_back(self, reason: str) -> None:
        """Run the function eagerly from now on. `reason` goes on from the function's name."""
        self.owes_a_check, self.eager_because = False, reason
        self.use(self.function, None, lambda: True)
        self.on_fallback(f"{self.name} {reason}")

    def _add_to(self, tape: Tape) -> None:
        """As native code if it can be. A watched one may, if nothing can change before it runs."""
        address, is_direct = getattr(self._compiled, "address", None), self.code is self._compiled
        if address and not is_direct and tape.runs_alone and not self.owes_a_check:
            if self.is_due_for_a_look() or address not in tape.natives:
                self.look(record_again=self.is_due_for_a_look())
            self.calls, is_direct = self.calls + 1, self.is_compiled()
        if address and is_direct:
            tape.add_native(self._compiled)
        else:
            tape.add_python(self)

    def _run_if_right(self) -> None:
        self.look(record_again=self.is_due_for_a_look())
        self.calls += 1
        if self.owes_a_check:
            self.owes_a_check = False
            self.use(self._compiled, self._watched, self._passes_check)
            with torch.enable_grad():
                if not self._passes_check():
                    self.fall_back(DIFFERED)
        self._compiled()


class Compiler:
    """Gathers a run's functions, and compiles each with the back end of its device."""

    def __init__(self) -> None:
        self.programs: list[Program] = []
        self.checks: dict[str, str] = {}  # how each compiled function compared with eager torch
        self.fused = False
        self.not_fused: str | None = None  # why CUDA graphs hold plain kernels, if it failed
        self._graphs_on: set[torch.device] = set()

    def add(self, function: Function, checked_by: Function | None = None) -> Program:
        """A callable that runs `function`, compiled once `compile` has been called.

        `checked_by` is a shorter form of it, which is compared with eager torch in its place.
        """
        name = getattr(getattr(function, "func", function), "__qualname__", type(function).__name__)
        twins = sum(program.name.partition(" ")[0] == name for program in self.programs)
        name = f"{name} ({twins + 1})" if twins else name
        self.programs.append(Program(function, name, checked_by))
        return self.programs[-1]

    def capture_graph(self, work: Callable[[T], None], device: torch.device) -> Callable[[T], None]:
        """For small work around the functions, where only a GPU's many launches are worth saving.

        It becomes a CUDA graph in its first call, and serves while it gets the same argument.
        """
        graph: tuple[T, Callable[[], object]] | None = None

        def run(argument: T) -> None:
            nonlocal graph
            if graph and graph[0] is argument:
                graph[1]()
            elif graph is None and device in self._graphs_on:
                with torch.cuda.device(device):
                    graph = argument, capture(partial(work, argument), warm_ups=1)
            else:
                work(argument)

        return run if device.type == "cuda" else work

    def compile(
        self,
        fuse: bool = False,
        while_building: Waiting = nullcontext,
        checks: Mapping[str, str] | None = None,
        on_fallback: Callable[[str], None] = lambda reason: None,
    ) -> None:
        """Compile what can be. If anything stays eager, raise `CannotCompile` with the reasons.

        `checks` are those of the run's first start, which a resume reuses. `on_fallback` is told
        of a function that has to run eagerly later on.
        """
        self.checks = {name: x for name, x in (checks or {}).items() if x in (PASSED, FAILED)}
        recordings: dict[Program, Recording] = {}
        for program in (program for program in self.programs if not program.eager_because):
            try:
                recordings[program] = record(program.function)
            except Untraceable as error:
                program.fall_back(f"cannot be traced: {error}")
        # A user's code can change what our own functions read too.
        watch = any(x.user_code or is_a_users_method(p.function) for p, x in recordings.items())
        watch = watch or len(recordings) < len(self.programs)
        on_gpu = {program: each for program, each in recordings.items() if _is_on_a_gpu(each)}
        if fuse and on_gpu:
            with while_building():
                self._fuse(on_gpu, watch)
        for program, recording in recordings.items():
            if not (self.fused and program in on_gpu):
                try:
                    self._install(program, recording, watch, fuse=False)
                except CannotCompile as error:
                    program.fall_back(str(error))
        names_by_reason = defaultdict(list)
        for program in self.programs:
            program.on_fallback = on_fallback
            if program.eager_because:
                names_by_reason[program.eager_because].append(program.name)
        if names_by_reason:
            problems = (f"{' and '.join(names)} {why}" for why, names in names_by_reason.items())
            raise CannotCompile("; ".join(problems))

    def compile_or_say_why(self, doing: str, notify: Notify) -> None:
        """Compile what can be, with a notice of what is `doing` eagerly, now or later."""

        def say(reason: object) -> None:
            notify(f"{doing} eagerly, which is slower: {reason}.")

        try:
            self.compile(on_fallback=say)
        except CannotCompile as error:
            say(error)

    def compiled_any(self) -> bool:
        return any(program.is_compiled() for program in self.programs)

    def state_dict(self) -> dict[str, Any]:
        """When each is next looked at, and which have fallen back: those round differently."""
        for program in self.programs:
            program.look()  # else a resume would compile a change that this run is yet to meet
        return {p.name: {key: getattr(p, key) for key in _SAVED} for p in self.programs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call it before `compile`."""
        for program in self.programs:
            for key in _SAVED if program.name in state else ():
                setattr(program, key, state[program.name][key])

    def forget_fallbacks(self) -> None:
        """Let `compile` try every function again."""
        for program in self.programs:
            program.eager_because = None

    def _fuse(self, recordings: Mapping[Program, Recording], watch: bool) -> None:
        checks = dict(self.checks)
        try:
            for program, recording in recordings.items():
                self._install(program, recording, watch, fuse=True)
            self.fused = True
        except CannotCompile as error:  # a plain graph needs no Triton or C compiler
            self.checks = checks
            self.not_fused = f"torch.compile failed: {program.name} {error}"

    def _install(self, program: Program, recording: Recording, watch: bool, fuse: bool) -> None:
        """Build and check the program's code. Raises `CannotCompile`."""
        code = _build(recording, fuse)

        def check(make_up_inputs: bool) -> CheckResult:
            checked = program.function, code, recording
            if program.checked_by:
                shorter = record(program.checked_by)
                checked = program.checked_by, _build(shorter, fuse), shorter
            return self_check.compare(*checked, make_up_inputs, coarse=fuse)

        def passes_on_real_inputs() -> bool:
            # If eager torch refuses them too, the call itself is about to raise that error.
            is_wrong = check(make_up_inputs=False) is CheckResult.FAILED
            self.checks[program.name] = FAILED if is_wrong else PASSED
            return not is_wrong

        if program.name not in self.checks:
            result = check(make_up_inputs=True)
            words = {CheckResult.FAILED: FAILED, CheckResult.NO_INPUTS: AT_FIRST_CALL}
            self.checks[program.name] = words.get(result, PASSED)
            program.owes_a_check = result is not CheckResult.PASSED
        if self.checks[program.name] == FAILED:
            raise CannotCompile(DIFFERED)
        program.use(code, recording if watch else None, passes_on_real_inputs)
        if _is_on_a_gpu(recording):
            self._graphs_on.add(recording.live[0].device)


def _is_on_a_gpu(recording: Recording) -> bool:
    return any(tensor.device.type == "cuda" for tensor in recording.live)


def _build(recording: Recording, fuse: bool) -> Code:
    for device in {tensor.device.type for tensor in recording.live} - {"cpu", "cuda"}:
        raise CannotCompile(f"cannot be compiled: there is no compiled path for {device}")
    try:
        if _is_on_a_gpu(recording):
            return GraphedFunction(recording, fuse)
        # Imported here, so that an eager run does not pay for LLVM's memory.
        from rltrain.compile.native import building

        return building.build(recording)
    except Exception as error:  # a fault of the compiler must not cost the run
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        kind = "CUDA graph capture" if _is_on_a_gpu(recording) else "its build"
        raise CannotCompile(f"cannot be compiled: {kind} failed ({cause})") from error
