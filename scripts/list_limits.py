"""Writes docs/limits.md from rltrain/config/limits.py: python scripts/list_limits.py"""

from pathlib import Path

from rltrain.config import limits

PAGE = """\
# Limits

```text
$ rltrain env=CartPole-v1 algo.epochs=1e9
Error: algo.epochs=1_000_000_000 is over the limit of 10,000. Lower it.
```

Every size has a bound well above real use. Past it, a command exits 2 before it makes an env or a \
folder. `eval.env.*` and the words of `rltrain eval` have the same bounds. Arguments of your own \
code, such as `env.kwargs`, have none. `python scripts/list_limits.py` writes this page from \
[`limits.py`](../rltrain/config/limits.py).

| what | at most |
|---|---|
{rows}

## Memory

A run within the bounds may still not fit the machine. If its networks, rollout or replay cannot \
be made, it exits 2, and names the keys that are furthest above their usual sizes. What an env \
itself takes, and most of an update's temporary tensors, are not counted beforehand.
"""


def spelled(number: int) -> str:
    """Long numbers as powers."""
    if number < 10**7:
        return f"{number:,}"
    power_of_ten = len(str(number)) - 1
    return f"1e{power_of_ten}" if number == 10**power_of_ten else f"2^{number.bit_length() - 1}"


def page() -> str:
    rows = {f"`{key}`": bound.most for key, bound in limits.BOUNDS.items()} | {
        "any other whole number": limits.MOST_COUNT,
        "`env.num_envs`, unless the env is batched": limits.MOST_SINGLE_ENVS,
        "layers in `network.hidden` or `network.critic_hidden`": limits.MOST_LAYERS,
        "agents in a PettingZoo env": limits.MOST_AGENTS,
        "players in a match": limits.MOST_PLAYERS,
        "jobs or trials in a sweep": limits.MOST_JOBS,
        "bytes in a config file": limits.MOST_FILE_BYTES,
        "values in a config file, with aliases expanded": limits.MOST_FILE_VALUES,
        "levels of nesting in a word or a config file, with aliases expanded": limits.MOST_LEVELS,
    }
    return PAGE.format(rows="\n".join(f"| {what} | {spelled(n)} |" for what, n in rows.items()))


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "limits.md").write_text(page(), encoding="utf-8")
