"""Which keys a resume may change, and what a change of one brings with it."""

from collections.abc import Collection, Mapping
from typing import Any

from rltrain.config.nesting import is_under, leaves
from rltrain.config.references import mean_the_same
from rltrain.config.secrets import hidden, secrets_of

Changes = dict[str, list[Any]]  # each key's old and new value

# Every other key is fixed, so a new one is refused until it is listed here. In `algo`, an
# algorithm's own `fixed_keys` name what its saved networks were built or scaled by.
CHANGEABLE = (
    *("steps", "label", "time_limit", "jobs", "algo", "device", "eval", "log", "checkpoint"),
    *("env.workers", "env.timeout", "env.restarts", "env.replay_actions", "env.replay_limit"),
    *("env.cost_key", "env.log_keys", "env.isolate", "env.workdir", "env.pool"),
    "env.max_items",  # upward
    "data",  # it may move; the checkpoint has a hash of what it holds
)
# They say where a config comes from, so `rltrain resume` does not take them at all.
NOT_FOR_RESUME = ("dir", "resume", "preset")
# Their values may change, but to or from null they would change a network's shape.
_SWITCHES = ("algo.cost_limit", "data")
# A change of one of these makes the run decide its `auto` again.
RESOLVING = ("device", "env.workers")
# After a change of one of these, best.pt's score no longer compares, so it is evaluated again.
SCORING = (
    *("algo.cost_limit", "algo.gamma", "env.cost_key"),
    *("eval.env", "eval.episodes", "eval.final_episodes", "eval.deterministic", "eval.length_cap"),
    *("eval.metric", "eval.better"),
)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Changes:
    """The dotted keys whose values differ between two configs. Secrets are hidden."""
    old, new = dict(leaves(before)), dict(leaves(after))
    pairs = {key: [old.get(key), new.get(key)] for key in old | new}
    known = secrets_of(before) | secrets_of(after)
    # Spelled alike counts as equal too, because NaN differs from itself.
    return {
        key: [hidden(a, key, known=known), hidden(b, key, known=known)]
        for key, (a, b) in pairs.items()
        if a != b and repr(a) != repr(b) and not mean_the_same(key, a, b)
    }


def may_change(key: str, was: Any, now: Any, fixed_in_algo: Collection[str]) -> bool:
    """Whether a run that has started can go on with `key` changed from `was` to `now`."""
    if key in _SWITCHES and None in (was, now):
        return False
    if key == "env.max_items" and now < was:
        return False
    return is_under(key, *CHANGEABLE) and not is_under(key, *(f"algo.{k}" for k in fixed_in_algo))
