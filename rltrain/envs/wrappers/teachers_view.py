"""Shows a teacher what it was trained on, where wrappers hide that from its student.

The teacher's observation becomes privileged parts of the training env's.
"""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rltrain.envs.layers import layers_of
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput, ignore
from rltrain.spaces.describing import describe_observations
from rltrain.spaces.observations import Described, Observations, Part, sets_in

TEACHER, _OWN = "@teacher", "@own"  # keys of the observation that `_Revealed` gives


def with_teachers_view(
    options: EnvOptions, trained_on: Mapping[str, Any], reads: Observations
) -> EnvOptions:
    """The `env` section for a student, whose teacher knows the env `trained_on` and `reads` that.

    The teacher looks from inside the wrappers that only the student has.
    """
    own, theirs = options.wrappers, trained_on["wrappers"]
    if options.tasks or sets_in(reads.parts) or (options.id, own) == (trained_on["id"], theirs):
        return options
    is_unwrapped = options.id == trained_on["id"] and own[: len(theirs)] == theirs
    shared = len(theirs) if is_unwrapped else len(own)
    shapes = {key: part.frame_shape for key, part in reads.own_parts().items() if key[0] != "@"}
    tap = {"_target_": f"{__name__}.tapped", "shapes": shapes}
    keys = options.model_dump(include={"privileged", "max_items", "sets"})
    reveal = {"_target_": f"{__name__}.revealed", **keys}
    return options.model_copy(update={"wrappers": [*own[:shared], tap, *own[shared:], reveal]})


def students_view(observations: Observations) -> Observations:
    """The observations as they are without a teacher."""
    parts = {key: part for key, part in observations.parts.items() if not key.startswith(TEACHER)}
    plain = {k: p.model_copy(update={"path": []}) for k, p in parts.items() if p.path == [_OWN]}
    return Observations(parts=parts | plain)


class _Tap(gym.ObservationWrapper):
    def observation(self, observation: Any) -> Any:
        self.latest = copy.deepcopy(observation)  # a wrapper may change it in place
        return observation


def tapped(env: Any, shapes: dict[str, list[int]]) -> Any:
    """Put a tap on the outermost layer of `env` whose observation has parts of these shapes."""
    outer = None
    for layer in layers_of(env) if isinstance(env, gym.Env) else ():
        own = {key: part.shape for key, part in _parts_of(layer).items()}
        if all(own.get(key) == list(shape) for key, shape in shapes.items()):
            if outer is None:
                return _Tap(env)
            outer.env = _Tap(layer)
            break
        outer = layer
    return env


def revealed(env: Any, **keys: Any) -> Any:
    """`env`, which also shows what passes its tap, if other layers lie around that."""
    tap = next((layer for layer in layers_of(env) if isinstance(layer, _Tap)), env)
    return env if tap is env else _Revealed(env, tap, keys)


class _Revealed(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, tap: _Tap, keys: dict[str, Any]) -> None:
        super().__init__(env)
        self._tap, self._space = tap, env.observation_space
        own = describe_observations(env.observation_space, ignore, **keys).parts
        parts = {k: p.model_copy(update={"path": p.path or [_OWN]}) for k, p in own.items()}
        for key, part in _parts_of(tap).items():
            hidden = {"path": [TEACHER, *(part.path or [])], "privileged": True}
            parts[f"{TEACHER}.{key}"] = part.model_copy(update=hidden)
        self.observation_space = Described(Observations(parts=parts))

    def observation(self, observation: Any) -> Any:
        if isinstance(self._space, gym.spaces.Tuple):
            observation = dict(enumerate(observation))
        elif not isinstance(self._space, gym.spaces.Dict):
            observation = {_OWN: observation}
        return {**observation, TEACHER: self._tap.latest}


def _parts_of(layer: gym.Env) -> dict[str, Part]:
    try:
        parts = describe_observations(layer.observation_space, ignore).parts
        return {key: part for key, part in parts.items() if not part.items}
    except BadInput:  # a wrapper may be there to mend its space
        return {}
