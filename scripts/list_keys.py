"""Writes docs/keys.md from the defaults and comments in configs/: python scripts/list_keys.py"""

from pathlib import Path

from rltrain.config.meanings import entries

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
    "DrQ-v2, over TD3": ["algo/drq"],
    "SAC and its variants": ["algo/common/soft"],
    "SAC": ["algo/sac"],
    "TQC": ["algo/tqc"],
    "FlashSAC": ["algo/flash_sac"],
    "FastTD3 and FastSAC": ["algo/common/fast"],
    "FastTD3": ["algo/fast_td3"],
    "FastSAC": ["algo/fast_sac"],
    "BC, IQL and TD3+BC": ["algo/common/offline"],
    "BC": ["algo/bc"],
    "IQL, over the keys that TD3 and SAC share": ["algo/iql"],
    "TD3+BC, over TD3": ["algo/td3_bc"],
    "Distillation": ["algo/distill"],
}


def page() -> str:
    lines = [INTRODUCTION]
    for heading, names in SECTIONS.items():
        lines += [f"## {heading}\n", "| key | default | meaning |", "|---|---|---|"]
        for name in names:
            text = (ROOT / "configs" / f"{name}.yaml").read_text(encoding="utf-8")
            for key, value, comment in entries(name, text):
                lines.append(f"| `{key}` | `{value}` | {comment} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (ROOT / "docs" / "keys.md").write_text(page(), encoding="utf-8")
