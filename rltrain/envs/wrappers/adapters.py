"""Wrappers that bring an env to the form that the vector expects."""

from typing import Any

import gymnasium as gym

from rltrain.envs.layers import accepts, layers_of, module_of
from rltrain.errors import BadInput

OLD_API = (
    "It seems to follow the old Gym API. Port it to Gymnasium, or wrap it in "
    "shimmy.GymV21CompatibilityV0 (pip install shimmy)."
)


def reset_takes(env: Any, name: str) -> bool:
    """Whether `reset` takes that argument. The outermost layer with a `reset` of its own decides.

    Gymnasium's wrappers only pass their arguments on. One with `**kwargs` is taken at its word.
    """
    layers = list(layers_of(env))
    own = (x for x in layers if not module_of(x.reset).startswith("gymnasium."))
    return accepts(next(own, layers[-1]).reset, name)


class StandardStep(gym.Wrapper):
    """Moves a cost that comes as the third of six values, as in Safety-Gymnasium, to the info."""

    def __init__(self, env: gym.Env, cost_key: str) -> None:
        super().__init__(env)
        self._cost_key = cost_key
        if not reset_takes(env, "seed"):
            raise BadInput(f"The env's reset() takes no seed. {OLD_API}")
        self._takes_options = reset_takes(env, "options")
        if type(env) is gym.wrappers.OrderEnforcing and not self._takes_options:
            self.env = env.env  # gym.make adds it, and it would pass `options`

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._takes_options:
            return self.env.reset(seed=seed, options=options)
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        env = self.env  # a run always resets first, so that check would only take time
        result: Any = (env.env if type(env) is gym.wrappers.OrderEnforcing else env).step(action)
        size = len(result) if isinstance(result, (tuple, list)) else 0
        if size == 6:
            obs, reward, cost, terminated, truncated, info = result
            return obs, reward, terminated, truncated, {**info, self._cost_key: cost}
        if size == 4:
            raise BadInput(
                "The env's step() returned four values instead of "
                f"(observation, reward, terminated, truncated, info). {OLD_API}"
            )
        return result


class FreshWorld(gym.Wrapper):
    """BipedalWalker keeps its Box2D world, through which one episode would change the next."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        walker: Any = self.unwrapped
        walker._destroy()
        walker.world = type(walker.world)()
        return self.env.reset(seed=seed, options=options)
