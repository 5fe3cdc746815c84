"""The step of a batched env as a function of tensors alone, so that it can be compiled."""

import copy
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.recorder import whole_storage
from rltrain.compile.recording import Recording, record
from rltrain.compile.torch_private import DispatchMode, storage_id, written_arguments
from rltrain.compile.trace import (
    Call,
    Untraceable,
    events_in,
    found,
    inputs_of,
    reads_values,
    replaced,
)
from rltrain.compile.user_frames import has_branches, users_line
from rltrain.envs.restore import own_state
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.columns import FINAL_OBS, final_obs, with_rows
from rltrain.envs.vector.interface import StepResult, VectorEnv, random_actions
from rltrain.errors import RunFailure
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.spaces.observations import MASK, Arrays

Path = tuple[str, ...]  # to one of a step's results, such as ("info", "is_success")


class NotRecordable(Exception):
    """The env has to be stepped from Python. The message says why."""


class BreaksTheRules(NotRecordable):
    """The cause is in the env's code, and not in how the run uses it."""


def offers_tensor_step(envs: VectorEnv) -> bool:
    """Whether the env's own class has `tensor_step`. A wrapper that passes it on does not count."""
    return isinstance(envs.core, BatchedEnvs) and hasattr(type(envs.core.env), "tensor_step")


class TensorSteps:
    """Steps an env through its `draw()` and `tensor_step(actions, draws)`.

    A round's numbers are all drawn before its first step. That is the same as calling `step` only
    if `step` does no more than call the two, and if `draw` has nothing to do with the env's state.
    """

    def __init__(self, envs: VectorEnv) -> None:
        """Tries the env out, and leaves it as it was. Raises `NotRecordable`."""
        if not isinstance(envs, BatchedEnvs):
            raise NotRecordable(
                "stacked frames, or a previous action or reward, are added in Python"
            )
        self._envs, self._env = envs, envs.env
        if not (hasattr(self._env, "draw") and own_state.is_offered(self._env)):
            raise BreaksTheRules("it needs draw(), state_dict() and load_state_dict() as well")
        if envs.device is None or envs.resets_late:
            raise NotRecordable("it does not give tensors, or resets in the step after an end")
        if envs.absent_rows:
            raise NotRecordable("env.restarts looks at each step")
        self.result_dtypes: dict[Path, torch.dtype] = {}
        self._actions = random_actions(envs, envs.obs, np.random.default_rng(0))
        state, generators = copy.deepcopy(self._env.state_dict()), GlobalGenerators().state_dict()
        try:
            self.example_draws = self._draw()
            if not isinstance(self.example_draws, Tensor):
                raise BreaksTheRules("its draw() does not return one tensor")
            self.example_draws = self.example_draws.clone()
            self._env.load_state_dict(copy.deepcopy(state))
            before = self._try_out()
            self._env.reset(seed=0)
            self._env.load_state_dict(copy.deepcopy(state))
            if list(map(storage_id, before.live)) != list(map(storage_id, self._record().live)):
                raise BreaksTheRules(
                    "its reset() or load_state_dict() replaces a tensor instead of changing it "
                    "in place"
                )
        finally:
            self._env.load_state_dict(state)
            GlobalGenerators().load_state_dict(generators)

    def draw_round(self, draws: Tensor, look_again: bool) -> None:
        """Fill each row with a step's numbers. If it raises `NotRecordable`, none is drawn."""
        if self._draws.is_users and (look_again or self._draws.settings.changed()):
            self._try_out()
        with _as_a_broken_rule():
            self._draws.fill(draws)

    def step(self, actions: Tensor, draws: Tensor) -> tuple[Arrays, Arrays, dict[Path, Tensor]]:
        """What to act on next, what the step led to, and its other results. Runs compiled."""
        envs = self._envs
        raw, reward, terminated, truncated, info = self._env.tensor_step(
            envs.reader.nested(actions), draws
        )
        if final_obs(info) is None:
            raise Untraceable("it gives no info['final_obs']")
        obs, final = envs.reader.observe(raw, info), envs.reader.flatten(final_obs(info))
        if MASK in obs and MASK not in final:  # the env only tells that of the new episode
            final[MASK] = torch.ones_like(obs[MASK])
        ended = terminated.bool() | truncated.bool()
        next_obs = with_rows(final, obs, ended)
        if isinstance(log := info.get("log"), Mapping):  # only columns reach the host
            means = {key: x.float().mean() for key, x in log.items() if isinstance(x, Tensor)}
            info = {
                **info,
                "log": {**log, **{key: x.expand(envs.count) for key, x in means.items()}},
            }
        named = {"reward": reward, "terminated": terminated, "truncated": truncated, "info": info}
        return obs, next_obs, dict(_columns(named, envs.count)) | {("ended",): ended}

    def result_of(self, obs: Arrays, results: Mapping[Path, np.ndarray]) -> StepResult:
        """One step's results, once they are on the host. The env is at `obs` by now."""
        named: dict[str, Any] = {"info": {}}
        for (*sections, key), rows in results.items():
            section = named
            for name in sections:
                section = section.setdefault(name, {})
            section[key] = rows
        flags = named["terminated"], named["truncated"]
        return self._envs.result_of(obs, named["reward"], *flags, named["info"])

    def _draw(self) -> Tensor:
        try:
            return self._env.draw()
        except Untraceable:
            raise
        except Exception as error:
            raise RunFailure("The vector env raised an error in draw().") from error

    def _record(self) -> Recording:
        def trial() -> None:
            results = self.step(self._actions, self.example_draws)[2]
            for_numpy = {torch.bfloat16: torch.float32}
            self.result_dtypes = {at: for_numpy.get(x.dtype, x.dtype) for at, x in results.items()}

        return _recorded("tensor_step", trial, replayable=True)

    def _try_out(self) -> Recording:
        """Hold the env to the rules, and return the recording of its `tensor_step`."""
        env, actions, own = self._env, self._envs.reader.nested(self._actions), self._record()
        drawing = _recorded("draw", lambda: env.draw().clone())
        forms = []  # of the results, which may differ without any operation

        def read(results: Any) -> None:
            forms.append(repr(replaced(results, Tensor, type)))
            for tensor in found(results, Tensor):
                tensor.clone()  # so that the trace shows which tensor it is

        in_parts = _recorded("step", lambda: read(env.tensor_step(actions, env.draw())))
        stepping = _recorded("step", lambda: read(env.step(actions)))
        does_more = "its step() does more than tensor_step(actions, draw())"
        with _as_a_broken_rule():
            self._draws = RoundDraws(self._draw, drawing, stepping, own)
            stepping.check_same_as(in_parts, does_more)
        if len(set(forms)) > 1:
            raise BreaksTheRules(does_more)
        return own


@contextmanager
def _as_a_broken_rule(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except Untraceable as error:
        raise BreaksTheRules(f"{prefix}{error}") from None


def _recorded(method: str, call: Callable[[], object], replayable: bool = False) -> Recording:
    with _as_a_broken_rule(f"its {method}() cannot be compiled: "):
        return record(call, replayable)


def _columns(named: Mapping[str, Any], count: int) -> Iterator[tuple[Path, Tensor]]:
    """Each tensor with a number for every env. The scores and the logs read nothing else."""
    for key, value in named.items():
        if key in FINAL_OBS:
            continue
        if isinstance(value, Mapping):
            yield from (((key, *path), rows) for path, rows in _columns(value, count))
        elif not isinstance(value, Tensor):
            raise Untraceable(f"its {key} is not a tensor")
        elif value.shape == (count,):
            yield (key,), value


class RoundDraws:
    """Calls `draw`, and holds it to having nothing to do with the state of the steps."""

    def __init__(
        self, draw: Callable[[], Tensor], drawing: Recording, stepping: Recording, steps: Recording
    ) -> None:
        """The recordings are of `draw`, `step` and `tensor_step`. Raises `Untraceable`."""
        self._draw, self._stepping = draw, stepping
        self.settings = stepping.state.without_generators()
        self.is_users = bool(stepping.user_code)
        calls = (x for x in events_in(steps.trace) if isinstance(x, Call) and reads_values(x.op))
        read = {ref.storage for call in calls for ref in inputs_of(call)}
        read &= set(map(storage_id, steps.live))  # the id of a temporary is used again
        self._guard = _Apart(read, set(map(storage_id, steps.written)))
        for call in drawing.trace:
            if isinstance(call, Call):
                given = [ref.storage for ref in inputs_of(call)]
                written = [ref.storage for ref in call.written]
                self._guard.check(call.op, given, written, call.line)
        for slot in stepping.state.slots:
            if isinstance(slot.holder, np.ndarray) and _is_a_view(slot.holder, steps.written):
                raise stepping.refusal(f"{slot.label} is a NumPy view of what steps change", slot)
        # Without branches, every call does what the recorded one did.
        self._is_guarded = has_branches(drawing.user_code)

    def fill(self, draws: Tensor) -> None:
        """Give each row a step's numbers. If it raises `Untraceable`, none has been drawn."""
        self._stepping.state.retake()
        try:
            with self._guard if self._is_guarded else nullcontext():
                for row in draws:
                    row.copy_(self._draw())  # at once, since the env may reuse the tensor
            for slot in self.settings.changed():
                raise self._stepping.refusal(f"its draw() changes {slot.label}", slot)
        except Untraceable:
            self._stepping.state.restore()
            for tensor, original in self._guard.originals.values():
                tensor.copy_(original)
            raise
        finally:
            self._guard.originals.clear()


class _Apart(DispatchMode):
    """Stops an operation that meets the steps' tensors, and keeps what the others overwrite."""

    def __init__(self, read_by_steps: set[int], written_by_steps: set[int]) -> None:
        super().__init__()
        self._read, self._written = read_by_steps, written_by_steps
        self.originals: dict[int, tuple[Tensor, Tensor]] = {}

    def check(self, op: Any, given: list[int], written: list[int], line: str = "") -> None:
        if not self._read.isdisjoint(written):
            does = "changes a tensor that steps read"
        elif reads_values(op) and not self._written.isdisjoint(given):
            does = "reads a tensor that steps change"
        else:
            return
        raise Untraceable(f"its draw() {does}", line or users_line(traceback.walk_stack(None)))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        written = {storage_id(x): x for x in written_arguments(op, args, kwargs)}
        given = list(map(storage_id, found([args, kwargs], Tensor)))
        self.check(op, given, [*written])
        for storage in written.keys() - self.originals.keys():
            whole = whole_storage(written[storage])
            self.originals[storage] = whole, whole.clone()
        return op(*args, **kwargs)


def _is_a_view(array: np.ndarray, tensors: list[Tensor]) -> bool:
    on_the_host = (tensor for tensor in tensors if tensor.device == torch.device("cpu"))
    return any(0 <= array.ctypes.data - x.data_ptr() < x.nbytes for x in on_the_host)
