"""Writes down each torch operation of one call, and refuses what a replay would get wrong."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import torch
from torch import Generator, Tensor
from torch.overrides import TorchFunctionMode

from rltrain.compile.python_state import MOST_ELEMENTS, Slot, Snapshot, is_users
from rltrain.compile.torch_private import (
    DispatchMode,
    argument_named,
    is_plain,
    reserve_storage_id,
    storage_id,
    written_arguments,
)
from rltrain.compile.trace import (
    Call,
    Event,
    HostCall,
    Loop,
    TensorRef,
    Untraceable,
    events_in,
    first_difference,
    found,
    replaced,
)
from rltrain.compile.user_frames import UserFrames, users_line
from rltrain.errors import BadInput, RunFailure

aten = torch.ops.aten
_PLAIN_ARGUMENTS = (
    *(Tensor, bool, int, float, complex, str, type(None), Generator),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_TO_NUMBER = (Tensor.__float__, Tensor.__int__, Tensor.__index__, Tensor.__complex__)


class Recorder(DispatchMode):
    """Runs a function once, and leaves its tensors and its Python state as they were."""

    def __init__(self, replayable: bool = True) -> None:
        """Without `replayable` the trace is only looked at, so the function may draw and read."""
        super().__init__()
        self.trace: list[Event] = []
        self.live: dict[int, Tensor] = {}  # the storages that outlive the call, flat
        self.written: set[int] = set()  # those that it changes
        self.parameters: set[TensorRef] = set()
        self.constants: dict[int, Tensor] = {}  # the tensors that it makes from Python data
        self.constant_values: dict[int, bytes] = {}
        self.frames = UserFrames(self._pausing, self.refuse)
        self.changed: list[Slot] = []  # the Python state that it changed
        self.drawn: set[bytes] = set()  # the states in which it left the generators that it used
        self.replayable = replayable
        self._originals: dict[int, Tensor] = {}
        self._made: set[int] = set()
        self._ended: set[int] = set()  # made in a turn of a loop that is over
        self._literals: dict[int, list[Call]] = {}  # those not yet used on their own device
        self._reserved_ids: list[object] = []
        self._refusal: Untraceable | None = None
        self._paused = False

    def run(self, function: Callable[[], object], follows_users: bool = True) -> None:
        """Raises `Untraceable`, also if the function caught the refusal and went on."""
        try:
            # One thread, so that a backward pass on a GPU is followed too.
            one_thread = torch.autograd.set_multithreading_enabled(False)
            ours_too = is_a_users_method(function)
            following = (
                self.frames.following(ours_too) if follows_users or ours_too else nullcontext()
            )
            with one_thread, _Rewriter(self), self, following:
                function()
        except (BadInput, RunFailure, Untraceable) as error:
            raise self._refusal or error from error.__cause__
        except Exception as error:
            line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise self._refusal or Untraceable(_cause(error), line) from None
        finally:
            for storage, original in self._originals.items():
                self.live[storage].copy_(original)
            self.written, self._originals = set(self._originals), {}
            state = Snapshot(self.frames.reach.slots.values())
            self.changed = state.changed()
            self.drawn = {slot.read() for slot in self.changed if slot.is_generator}
            state.restore()
        if self._refusal:
            raise self._refusal
        self._drop_unused_literals()

    def refuse(self, reason: str) -> NoReturn:
        self._refusal = self._refusal or Untraceable(reason, self.frames.line())
        raise self._refusal

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused or op.namespace == "profiler":
            return op(*args, **(kwargs or {}))
        try:
            with self.frames.not_following():
                return self._add_call(op, args, kwargs or {})
        except Exception as error:  # a replay could not catch it as the function might
            self._refusal = self._refusal or Untraceable(_cause(error), self.frames.line())
            raise

    def loop(self, body: Callable[..., None], sequences: Sequence[Tensor], turns: range) -> None:
        """Record a turn on stand-ins for the rows, and see that a second turn does the same."""
        with self._pausing():
            refs = [self._use(sequence, writes=True) for sequence in sequences]
            stand_ins = [_stand_in(sequence) for sequence in sequences]
        self._note_made(stand_ins)
        outer, bodies = self.trace, list[list[Event]]()
        for _ in turns[:2]:
            self.trace, before = [], set(self._made)
            body(*stand_ins)
            bodies.append(self.trace)
            self._ended |= self._made - before
        self._ended.update(map(storage_id, stand_ins))
        self.trace = outer
        if any(ref.conj or ref.neg for ref in refs):
            self.refuse("it loops over a conjugated tensor")
        if torch.is_grad_enabled() and any(x.requires_grad for x in (*sequences, *stand_ins)):
            self.refuse("a gradient passes through each(), which only scan() allows")
        if first_difference(bodies[0], bodies[-1], self.constant_values) is not None:
            self.refuse("the body of each() changes from turn to turn")
        by_stand_in = dict(zip(map(storage_id, stand_ins), refs, strict=True))
        self.trace.append(Loop(turns, by_stand_in, bodies[0]))

    def call_on_host(self, function: Callable[[Tensor], object], tensor: Tensor) -> None:
        with self._pausing():
            self.trace.append(HostCall(function, self._use(tensor, writes=True)))

    def _add_call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        values = _leaves([*args, *kwargs.values()])
        self._check_kinds(op, values)
        if op is aten.lift_fresh.default:
            return self._add_literal(args[0])
        if self.replayable and (reason := _why_not_replayable(op, args, kwargs)):
            self.refuse(reason)
        for generator in (value for value in values if isinstance(value, Generator)):
            self.frames.reach.add_generator(generator, "a generator")
        tensors = [value for value in values if isinstance(value, Tensor)]
        literal = self._literals.get(storage_id(args[0])) if op.is_view and self._literals else None
        if self._literals and literal is None:
            args, kwargs = self._with_literals_moved(args, kwargs, tensors)
        use = TensorRef.of if literal else self._use
        inputs = replaced(args, Tensor, use), replaced(kwargs, Tensor, use)
        written = [self._use(x, writes=True) for x in written_arguments(op, args, kwargs)]
        result = op(*args, **kwargs)
        self._check_kinds(op, outputs := found(result, Tensor))
        self._note_made(outputs)
        refs = replaced(result, Tensor, TensorRef.of)
        call = Call(op, *inputs, written, refs, torch.is_grad_enabled(), self.frames.line())
        self.trace.append(call)
        if literal:
            literal.append(call)
        return result

    def _check_kinds(self, op: Any, values: Sequence[object]) -> None:
        for value in values:
            if not isinstance(value, _PLAIN_ARGUMENTS):
                self.refuse(f"it gives a {type(value).__name__} to {op}")
            if isinstance(value, Tensor) and not is_plain(value):
                self.refuse(f"it uses a sparse tensor, or another special kind, in {op}")

    def _use(self, tensor: Tensor, writes: bool = False) -> TensorRef:
        ref = TensorRef.of(tensor)
        self._literals.pop(ref.storage, None)
        if ref.storage in self._ended:
            self.refuse("a tensor leaves a turn of each() without being copied into another")
        if writes and ref.storage in self.constants:
            self.refuse("it mixes tensors from different devices")
        if ref.storage not in self._made and ref.storage not in self.constants:
            if ref.storage not in self.live:
                self.live[ref.storage] = whole_storage(tensor)
            if writes and ref.storage not in self._originals:
                self._originals[ref.storage] = self.live[ref.storage].clone()
            if tensor.requires_grad and tensor.is_leaf:
                self.parameters.add(ref)
        return ref

    def _note_made(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if (storage := storage_id(tensor)) not in self.live and storage not in self._made:
                self._made.add(storage)
                self._reserved_ids.append(reserve_storage_id(tensor))

    def _add_literal(self, tensor: Tensor) -> Tensor:
        """A tensor of Python data becomes a copy of a constant, since the call may change it."""
        if self.replayable and tensor.numel() > MOST_ELEMENTS:
            self.refuse("it builds a large tensor from Python data. Build that once, beforehand")
        ref = TensorRef.of(tensor)
        flat = whole_storage(tensor)
        constant = TensorRef.of(self._constant(flat, tensor.device))
        self._note_made([tensor])
        call = Call(aten.clone.default, [constant], {}, [], TensorRef.of(flat), False, "")
        self.trace.append(call)
        self._literals[ref.storage] = [call]
        return tensor

    def _with_literals_moved(self, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        """A CUDA graph cannot copy from the host, so a GPU gets its own constant beforehand."""
        devices = [kwargs.get("device"), *(tensor.device for tensor in tensors)]
        gpu = next((device for device in devices if device and device.type != "cpu"), None)

        def moved(tensor: Tensor) -> Tensor:
            is_apart = tensor.device.type == "cpu" and storage_id(tensor) in self._literals
            return self._constant(tensor, gpu) if gpu and is_apart else tensor

        return replaced([args, kwargs], Tensor, moved)

    def _constant(self, tensor: Tensor, device: torch.device) -> Tensor:
        constant, values = (
            torch.empty(tensor.shape, dtype=tensor.dtype, device=home).copy_(tensor)
            for home in (device, "cpu")
        )
        self.constants[storage_id(constant)] = constant
        self.constant_values[storage_id(constant)] = (
            values.view(-1).view(torch.uint8).numpy().tobytes()
        )
        return constant

    def _drop_unused_literals(self) -> None:
        unused = {call for calls in self._literals.values() for call in calls}
        for calls in self._literals.values():
            del self.constants[calls[0].args[0].storage]
        bodies = [event.body for event in events_in(self.trace) if isinstance(event, Loop)]
        for block in (self.trace, *bodies) if unused else ():
            block[:] = [event for event in block if event not in unused]

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before


class _Rewriter(TorchFunctionMode):
    """Sees what torch would read back to Python before its dispatcher is reached."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.one_hot:
            return _one_hot(*args, **kwargs)
        lists = [*args, *kwargs.values()] if func in _FROM_DATA else []
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            lists = list(args[1]) if isinstance(args[1], tuple) else [args[1]]
        if any(isinstance(each, list | tuple) and found(each, Tensor) for each in lists):
            self._recorder.refuse("it reads a list of tensors back to Python. Use torch.stack")
        if func in _TO_NUMBER and self._recorder.replayable:
            self._recorder.refuse(f"it reads a tensor back to Python ({func.__name__})")
        return func(*args, **kwargs)


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the indices back to check them. A scatter checks them too."""
    if num_classes < 1 or input.dtype != torch.int64:
        return torch.nn.functional.one_hot(input, num_classes)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input[..., None], 1)


def is_a_users_method(function: object) -> bool:
    """Whether it is bound to an instance of a user's class, whoever wrote the method."""
    return is_users(type(getattr(function, "__self__", None)).__module__)


def whole_storage(tensor: Tensor) -> Tensor:
    """A flat view of all the memory that `tensor` lies in, which can always be written to."""
    with torch.inference_mode(False), torch.no_grad():
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return empty.set_(tensor.untyped_storage())


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [x for each in values for x in (each if isinstance(each, list | tuple) else [each])]


def _stand_in(sequence: Tensor) -> Tensor:
    """A copy of the first row in a storage of its own, with the same strides."""
    row = sequence.detach()[0]
    span = row.as_strided([TensorRef.of(row).stop - int(row.storage_offset())], [1])
    return span.clone().as_strided(row.shape, row.stride())


def _why_not_replayable(op: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    # Attention is tagged as random, which is only true of its dropout.
    seeded = torch.Tag.nondeterministic_seeded in op.tags
    if seeded and argument_named("dropout_p", op, args, kwargs) != 0:
        return f"it draws random numbers in {op}"
    if torch.Tag.data_dependent_output in op.tags:
        return f"it reads a tensor back to Python in {op}"
    dynamic = torch.Tag.dynamic_output_shape in op.tags
    writes_on_a_gpu = op.overloadpacket in (aten.index_put, aten.index_put_) and not args[0].is_cpu
    if op is aten.index.Tensor or writes_on_a_gpu:  # only masks depend on data
        dynamic = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
    return f"it makes a tensor whose shape depends on data in {op}" if dynamic else None


def _cause(error: Exception) -> str:
    return f"recording it raised {type(error).__name__}: {error}".splitlines()[0]
