"""Writes docs/keys.md from the defaults and comments in configs/: python scripts/list_keys.py"""

from collections.abc import Iterator
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
INTRODUCTION = """\
# Keys

Every key, with its default. A later section changes only what it lists, and a \
[preset](configuration.md#groups) changes more. `python scripts/list_keys.py` writes this page \
from [`configs/`](../configs).
"""
SECTIONS = {
    "Every run": ["config", "env/none", "network/auto", "device/auto"],
    "Every algorithm": ["algo/common/base"],
    "Cost limits": ["algo/common/constraint"],
    "PPO": ["algo/ppo"],
    "Off-policy algorithms": ["algo/common/off_policy"],
    "DQN": ["algo/dqn"],
    "Rainbow, over DQN": ["algo/rainbow"],
    "TD3, DDPG and SAC": ["algo/common/actor_q", "algo/common/constrained_q"],
    "TD3": ["algo/td3"],
    "DDPG, over TD3": ["algo/ddpg"],
    "SAC": ["algo/sac"],
    "TQC, over SAC": ["algo/tqc"],
    "FlashSAC, over SAC": ["algo/flash_sac"],
    "FastTD3 and FastSAC, over TD3 and SAC": ["algo/common/fast"],
    "FastTD3": ["algo/fast_td3"],
    "FastSAC": ["algo/fast_sac"],
    "BC, IQL and TD3+BC": ["algo/common/offline"],
    "BC": ["algo/bc"],
    "IQL, over the keys that TD3 and SAC share": ["algo/iql"],
    "TD3+BC, over TD3": ["algo/td3_bc"],
}


def entries(node: yaml.MappingNode, text: str, prefix: str) -> Iterator[tuple[str, str, str]]:
    """Each key, with its value as it is written and the comment on its line."""
    for key, value in node.value:
        if key.value in ("defaults", "hydra"):
            continue
        if isinstance(value, yaml.MappingNode) and not value.flow_style:
            yield from entries(value, text, f"{prefix}{key.value}.")
        else:
            rest_of_line = text[value.end_mark.index :].partition("\n")[0]
            written = text[value.start_mark.index : value.end_mark.index]
            yield prefix + key.value, written, rest_of_line.partition("# ")[2]


def page() -> str:
    lines = [INTRODUCTION]
    for heading, names in SECTIONS.items():
        lines += [f"## {heading}\n", "| key | default | meaning |", "|---|---|---|"]
        for name in names:
            text = (ROOT / "configs" / f"{name}.yaml").read_text(encoding="utf-8")
            at_the_top = name == "config" or text.startswith("# @package _global_")
            prefix = "" if at_the_top else name.partition("/")[0] + "."
            for key, value, comment in entries(yaml.compose(text), text, prefix):
                lines.append(f"| `{key}` | `{value}` | {comment} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (ROOT / "docs" / "keys.md").write_text(page(), encoding="utf-8")
