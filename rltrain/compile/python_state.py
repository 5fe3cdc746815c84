"""The Python state that a user's code can reach, which a replay would neither read nor change.

Starting from a function's arguments and globals, it follows each attribute whose name occurs in
the user's code, and every item of a container. Each place that it finds is a *slot*.
"""

import gc
import io
import operator
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rltrain.compile.torch_private import TENSOR_HOOKS, hooks_of, is_plain, members_of
from rltrain.compile.trace import Untraceable

MOST_ELEMENTS = 65_536  # of an array or a container; of a larger one, only a part is watched
MOST_SLOTS = 20_000
_SAMPLED = 4_096

_OURS = {"rltrain", "torch", "numpy", "pydantic", "typing_extensions", *sys.stdlib_module_names}
_VALUES = (bool, int, float, complex, str, bytes, np.generic, range, torch.dtype, torch.device)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, Generator)
_MISSING = object()


@cache
def is_users(module: str | None) -> bool:
    """Whether a module is not rltrain, torch, NumPy or Python's own, which keep to the rules."""
    top = (module or "builtins").partition(".")[0]
    return top not in _OURS and not top.startswith("namedtuple_")


@dataclass
class Slot:
    """One place in the state, and what it held."""

    label: str  # for messages, such as `Body.calls`
    holder: object  # None for what outlives every call, such as a global generator
    read: Callable[[], Any]
    write: Callable[[Any], object]
    is_generator: bool = False

    def __post_init__(self) -> None:
        self.value = self.read()


class Snapshot:
    """The values of some slots. Comparing them takes a few microseconds."""

    def __init__(self, slots: Iterable[Slot] = ()) -> None:
        self.slots = list(slots)
        self._reads = [slot.read for slot in self.slots]
        self._values = [slot.value for slot in self.slots]

    def retake(self) -> None:
        """Note the values that the slots have now."""
        self._values = list(map(operator.call, self._reads))

    def changed(self) -> list[Slot]:
        """The slots that no longer have their noted values."""
        return [slot for slot, _ in self._differences()]

    def restore(self) -> None:
        """Put the noted values back."""
        for slot, value in reversed(self._differences()):  # the earliest note of a value wins
            slot.write(value)

    def without_generators(self) -> "Snapshot":
        return Snapshot(slot for slot in self.slots if not slot.is_generator)

    def _differences(self) -> list[tuple[Slot, Any]]:
        now, then = list(map(operator.call, self._reads)), self._values
        others = compress(range(len(now)), map(operator.is_not, now, then))
        return [(self.slots[i], then[i]) for i in others if not _is_same(now[i], then[i])]


@dataclass(frozen=True)
class Names:
    """The attributes and globals that some code names."""

    used: frozenset[str] = frozenset()
    stored: frozenset[str] = frozenset()  # those that it assigns to

    def __or__(self, other: "Names") -> "Names":
        return Names(self.used | other.used, self.stored | other.stored)

    def writes_by_text(self) -> bool:
        """Whether it may also assign to a name that it puts together."""
        return not self.used.isdisjoint({"setattr", "vars", "globals", "__dict__"})


class Reach:
    """Finds slots while a function runs, each before the code that names it."""

    def __init__(self) -> None:
        self.slots: dict[tuple[int, object], Slot] = {}
        self._names = Names()
        self._roots: dict[int, tuple[object, str]] = {}
        self._seen: dict[int, object] = {}

    def add_global_generators(self) -> None:
        self.add_generator(random, "Python's global generator")
        self.add_generator(np.random, "NumPy's global generator")
        self.add_generator(torch.default_generator, "torch's global generator")

    def add_generator(self, generator: Any, label: str, holder: object = None) -> None:
        """Watch a generator. One without a `holder` is known to outlive the call."""
        self.slots.setdefault((id(generator), "state"), _generator_slot(generator, label, holder))

    def add_attributes(self, owner: object, names: Collection[str]) -> None:
        """Watch these attributes of one of our own objects, but not what is inside them."""
        prefix = f"{type(owner).__name__}."
        places = [getattr(owner, "__dict__", {})]
        if isinstance(owner, nn.Module):
            places += members_of(owner)
            self._add_hooks(owner, prefix)
        for own in places:
            for value, label in self._entries(own, own, prefix, names):
                self._add_tensor(value, label) if isinstance(value, nn.Parameter) else None

    def add(self, variables: dict[str, Any], namespace: dict[str, Any], names: Names) -> None:
        """A function with these `variables` and globals is about to run, and uses `names`."""
        new: dict[int, tuple[object, str]] = {id(namespace): (_Globals(namespace), "")}
        new |= {id(x): (x, name) for name, x in variables.items() if not isinstance(x, Tensor)}
        self._roots |= new
        if self._names | names != self._names:  # which may lead further from what has been seen
            self._names, self._seen, new = self._names | names, {}, self._roots
        waiting = [root for root in new.values() if not isinstance(root[0], Iterator)]
        while waiting:
            value, label = waiting.pop()
            if id(value) not in self._seen and not isinstance(value, _VALUES):
                self._seen[id(value)] = value
                waiting += self._visit(value, label)
            if len(self.slots) > MOST_SLOTS:
                raise Untraceable(f"it reaches too much Python state to watch, in {label}")

    def _visit(self, value: Any, label: str) -> Iterator[tuple[object, str]]:
        """Add the slots of `value`, and yield what they hold."""
        if isinstance(value, _Globals):
            own, names = value.namespace, self._names.used
            yield from self._entries(own, own, "", names, may_gain=names)
        elif isinstance(value, Tensor):
            self._add_tensor(value, label)
            used, stored = self._names.used, self._names.stored
            yield from self._entries(value, vars(value), f"{label}.", used, stored)
        elif isinstance(value, np.ndarray):
            self._add_array(value, label)
        elif isinstance(value, _GENERATORS):
            if not isinstance(value, random.SystemRandom):
                self.add_generator(value, label, holder=value)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise Untraceable(f"it takes values from the iterator {label}")
        else:
            yield from ((part, label) for part in _parts_of_callable(value))
            if isinstance(value, list | tuple | set | dict | deque | bytearray):
                yield from ((item, label) for item in self._add_container(value, label))
            yield from self._attributes(value)

    def _attributes(self, owner: Any) -> Iterator[tuple[object, str]]:
        is_named = isinstance(owner, type | ModuleType | FunctionType)
        module = owner.__name__ if isinstance(owner, ModuleType) else None
        module = module or (owner if is_named else type(owner)).__module__
        if is_named and not is_users(module):
            return
        prefix = f"{(owner if is_named else type(owner)).__name__}."
        own, names = getattr(owner, "__dict__", {}), self._names.used
        if module.startswith("torch.") and isinstance(owner, nn.Module):
            # torch's own code reads these. Its weight norm sets a tensor anew in every pass.
            names |= {k for k, x in own.items() if k[0] != "_" and not isinstance(x, Tensor)}
        elif module.startswith("torch."):  # such as an optimiser, or a schedule of its rate
            names |= own.keys()
        may_gain = names if is_users(module) else self._names.stored
        yield from self._entries(owner, own, prefix, names, may_gain)
        if self._names.writes_by_text() and is_users(module) and isinstance(own, dict):
            self._add_container(own, f"an attribute of {prefix[:-1]}")
        if isinstance(owner, nn.Module):
            self._add_hooks(owner, prefix)
            yield from ((hook, prefix) for hooks in hooks_of(owner) for hook in hooks.values())
            for members in members_of(owner):
                is_ours = module.startswith("rltrain.")
                yield from self._entries(
                    members, members, prefix, names if is_ours else members, self._names.stored
                )
        if isinstance(owner, FunctionType):
            for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
                yield self._add_attribute(cell, "cell_contents", name)
        elif isinstance(owner, type):
            closures = (x for x in own.values() if isinstance(x, FunctionType) and x.__closure__)
            yield from ((each, prefix) for each in (*closures, *owner.__bases__))
        elif not is_named:
            yield type(owner), prefix
            for name in names if is_users(module) else ():
                if isinstance(getattr(type(owner), name, None), MemberDescriptorType):
                    yield self._add_attribute(owner, name, prefix + name)

    def _entries(
        self,
        owner: Any,
        own: Any,
        prefix: str,
        names: Collection[str],
        may_gain: Iterable[str] = (),
    ) -> Iterator[tuple[object, str]]:
        """The slots of those `names` in `own`, the dict of `owner`, and one for new names."""

        def write(name: str, value: Any) -> None:
            if isinstance(owner, type):
                delattr(owner, name) if value is _MISSING else setattr(owner, name, value)
            elif value is _MISSING:
                del own[name]
            else:
                own[name] = value

        def drop_new(_: bool) -> None:
            for name in absent.intersection(own):
                write(name, _MISSING)

        for name in sorted(own.keys() & names):
            read = partial(own.get, name, _MISSING)
            self._add(owner, name, prefix + name, read, partial(write, name))
            yield own[name], prefix + name
        if absent := frozenset(may_gain).difference(own):
            label = f"an attribute of {prefix[:-1]}" if prefix else "a global"
            self._add(owner, absent, label, partial(own.keys().isdisjoint, absent), drop_new)

    def _add_hooks(self, module: nn.Module, prefix: str) -> None:
        for hooks in hooks_of(module):
            self._add(hooks, "length", f"{prefix}hooks", hooks.__len__, lambda length: None)

    def _add_container(self, container: Any, label: str) -> tuple[Any, ...]:
        """Returns the items that are watched."""

        def read() -> tuple[Any, ...]:
            is_dict = isinstance(container, dict)
            return (*container, *container.values()) if is_dict else tuple(container)

        def write(items: tuple[Any, ...]) -> None:
            container.clear()
            if isinstance(container, dict):
                for place, key in enumerate(items[: len(items) // 2], len(items) // 2):
                    container[key] = items[place]
            else:
                (container.update if isinstance(container, set) else container.extend)(items)

        if len(container) > MOST_ELEMENTS:
            self._add(container, "length", label, container.__len__, lambda length: None)
            return ()
        if not isinstance(container, tuple):
            self._add(container, "items", label, read, write)
        return read()

    def _add_array(self, array: np.ndarray, label: str) -> None:
        part = slice(None, None, 1 if array.size <= MOST_ELEMENTS else array.size // _SAMPLED)

        def read() -> bytes:
            return (array if part.step == 1 else array.flat[part]).tobytes()

        def write(data: bytes) -> None:
            if not array.dtype.hasobject:
                array.flat[part] = np.frombuffer(data, array.dtype)

        self._add(array, "values", label, read, write)

    def _add_tensor(self, tensor: Tensor, label: str) -> None:
        """Not its values, which a replay does read."""
        if tensor.is_leaf and is_plain(tensor):
            data = tensor.data
            self._add(
                tensor, "data", label, tensor.data_ptr, lambda _: setattr(tensor, "data", data)
            )
        if isinstance(tensor, nn.Parameter):
            for name in ("requires_grad", "grad", TENSOR_HOOKS):
                self._add_attribute(tensor, name, f"{label}.{name}")

    def _add_attribute(self, owner: Any, name: str, label: str) -> tuple[object, str]:
        def write(value: Any) -> None:
            delattr(owner, name) if value is _MISSING else setattr(owner, name, value)

        read = partial(getattr, owner, name, _MISSING)
        try:
            self._add(owner, name, label, read, write)
        except ValueError:  # a closure's variable that has no value yet
            return None, label
        return read(), label

    def _add(
        self, holder: object, key: object, label: str, read: Callable[[], Any], write: Any
    ) -> None:
        if (id(holder), key) not in self.slots:
            self.slots[id(holder), key] = Slot(label, holder, read, write)


@dataclass(eq=False)
class _Globals:
    namespace: dict[str, Any]


def _parts_of_callable(value: Any) -> list[object]:
    """What a callable holds, beside its attributes and its closure."""
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType) and is_users(value.__module__):
        return [value.__defaults__, value.__kwdefaults__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, type(is_users)):  # the results in a cache, which is free to grow
        held = gc.get_referents(value)
        return [x for each in held for x in (each.values() if isinstance(each, dict) else [each])]
    return []


def _generator_slot(generator: Any, label: str, holder: object) -> Slot:
    """Its value is bytes, which compare quickly."""
    if isinstance(generator, Generator):

        def read() -> bytes:
            return generator.get_state().numpy().tobytes()

        def write(state: bytes) -> None:
            generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

        return Slot(label, holder, read, write, is_generator=True)
    if isinstance(generator, np.random.Generator):
        place = generator.bit_generator, "state"
        get, put = partial(getattr, *place), partial(setattr, *place)
    elif hasattr(generator, "getstate"):
        get, put = generator.getstate, generator.setstate
    else:
        get, put = generator.get_state, generator.set_state
    ways = lambda: pickle.dumps(get()), lambda state: put(pickle.loads(state))
    return Slot(label, holder, *ways, is_generator=True)


def _is_same(one: Any, other: Any) -> bool:
    """An equal list is not the same: the slots inside the old one would be watched in vain."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, tuple):
        pairs = one, other
        return len(one) == len(other) and (
            all(map(operator.is_, *pairs)) or all(map(_is_same, *pairs))
        )
    return isinstance(one, _VALUES) and bool(one == other)
