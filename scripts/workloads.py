"""The benchmarks' workloads: the same work in our keys and in those of the peers."""

from dataclasses import dataclass, field, replace
from pathlib import Path

# The peers' settings, which are not our defaults.
PLAIN = {"ppo": "preset=ppo/classic", "sac": "preset=sac/classic", "td3": "preset=none"}
WAITING = Path(__file__).resolve().with_name("waiting_envs.py")


@dataclass(frozen=True)
class Workload:
    algo: str
    env: str
    envs: int
    overrides: str  # for rltrain
    peer_settings: dict[str, object]
    steps: int  # the first eighth is warm-up
    compiled_steps: int = 0  # more, so that rltrain is timed for about as long
    peer_policy: str = "MlpPolicy"
    peers: dict[str, str] = field(  # the class that trains it in each
        default_factory=lambda: {"sb3": "stable_baselines3.{algo}", "sbx": "sbx.{algo}"}
    )
    rltools_settings: dict[str, object] | None = None  # beyond its defaults, if it is a peer
    overlaps: bool = False  # it is timed with algo.overlap too
    agents: int = 1  # of a PettingZoo env: a peer counts a step for each, rltrain one for all

    def words(self) -> list[str]:
        chosen = [f"algo={self.algo}", f"env={self.env}", f"env.num_envs={self.envs}"]
        return [*chosen, *self.overrides.split()]


def _ppo(env: str, rollout: int, batch: int, epochs: int, hidden: list[int]) -> Workload:
    ours = (
        f"{PLAIN['ppo']} eval.episodes=0 "
        f"algo.rollout_steps={rollout} algo.batch_size={batch} algo.epochs={epochs} "
        f"network.hidden={str(hidden).replace(' ', '')} log.every={8 * rollout}"
    )
    theirs = {"n_steps": rollout, "batch_size": batch, "n_epochs": epochs}
    return Workload("ppo", env, 8, ours, theirs | {"policy_kwargs": {"net_arch": hidden}}, 16_384)


def _lstm(context: int, compiled_steps: int) -> Workload:
    """sb3-contrib has no context: it backpropagates through up to a whole rollout."""
    base = _ppo("CartPole-v1", 128, 256, 4, [64])
    memory = f"network=lstm network.memory_size=64 algo.context_length={context}"
    network = {"policy_kwargs": {"net_arch": [64], "lstm_hidden_size": 64}}
    return replace(
        base,
        overrides=f"{base.overrides} {memory}",
        peer_settings=base.peer_settings | network,
        steps=8_192,
        compiled_steps=compiled_steps,
        peer_policy="MlpLstmPolicy",
        peers={"sb3": "sb3_contrib.RecurrentPPO"},
    )


def _off_policy(algo: str, batch: int, hidden: list[int], steps: int, compiled: int) -> Workload:
    ours = (
        f"{PLAIN[algo]} eval.episodes=0 "
        f"algo.batch_size={batch} algo.warmup_steps=100 algo.updates_per_step=1 "
        f"network.hidden={str(hidden).replace(' ', '')} log.every=200"
    )
    theirs = {"batch_size": batch, "learning_starts": 100, "policy_kwargs": {"net_arch": hidden}}
    return Workload(algo, "Pendulum-v1", 1, ours, theirs, steps, compiled)


_PPO_PENDULUM = Workload(
    "ppo",
    "Pendulum-v1",
    4,
    f"{PLAIN['ppo']} eval.episodes=0 "
    "algo.rollout_steps=1024 algo.batch_size=256 algo.epochs=2 network.hidden=[64,64] "
    "network.activation=relu log.every=4096",
    {
        "n_steps": 1024,
        "batch_size": 256,
        "n_epochs": 2,
        "policy_kwargs": {"net_arch": [64, 64], "activation_fn": "relu"},
    },
    steps=24_576,
    compiled_steps=122_880,
    rltools_settings={
        "N_ENVIRONMENTS": 4,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024,
        "BATCH_SIZE": 256,
        "N_EPOCHS": 2,
        "EPISODE_STEP_LIMIT": 200,
        "TOTAL_STEP_LIMIT": 122_880,
    },
)

# SB3 trains it through SuperSuit, which has no central critic.
_SPREAD = _ppo("mpe2.simple_spread_v4:parallel_env", 256, 64, 10, [64, 64])
_PPO_SPREAD = replace(
    _SPREAD,
    overrides=f"{_SPREAD.overrides} env.central_critic=false",
    steps=8_192,
    compiled_steps=24_576,
    peers={"sb3": "stable_baselines3.PPO"},
    agents=3,
)

WORKLOADS = {
    "ppo-cartpole": replace(
        _ppo("CartPole-v1", 256, 64, 10, [64, 64]), compiled_steps=98_304, overlaps=True
    ),
    "ppo-hopper": replace(_ppo("Hopper-v5", 256, 64, 10, [64, 64]), compiled_steps=49_152),
    "ppo-pendulum": _PPO_PENDULUM,
    "ppo-lstm": _lstm(16, compiled_steps=65_536),
    "ppo-lstm-128": _lstm(128, compiled_steps=32_768),
    "ppo-pong": replace(
        _ppo("PongNoFrameskip-v4", 128, 256, 4, []),
        steps=4_096,
        compiled_steps=4_096,
        peer_policy="CnnPolicy",
        peers={"sb3": "stable_baselines3.PPO"},
    ),
    "ppo-spread": _PPO_SPREAD,
    "ppo-uneven": replace(
        _ppo(f"{WAITING}:Uneven", 256, 64, 10, [64, 64]),
        steps=8_192,
        compiled_steps=8_192,
        peers={},
    ),
    "td3-small": _off_policy("td3", 64, [64, 32], steps=2_400, compiled=12_000),
    "sac-small": replace(
        _off_policy("sac", 100, [64, 64], steps=1_600, compiled=8_000),
        rltools_settings={"EPISODE_STEP_LIMIT": 200, "STEP_LIMIT": 8_000},
    ),
    "sac-pendulum": _off_policy("sac", 256, [256, 256], steps=1_000, compiled=1_600),
}

# FastTD3 at its published size, for a GPU. With this many updates a step, they take all the time.
UPDATES_PER_STEP = 50
LARGE_UPDATE = Workload(
    "fast_td3",
    "TorchPendulum",
    1024,
    f"preset=fast_td3/paper eval.episodes=0 log.every=1024 algo.updates_per_step={UPDATES_PER_STEP}"
    " algo.warmup_steps=1024",
    {},
    steps=24 * 1024,
    peers={},
)

# The README's first command, against SB3 with the settings of its preset.
FIRST_RUN = Workload(
    "ppo",
    "CartPole-v1",
    8,
    "",
    {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "normalize_advantage": False,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": {"falling_from": 1e-3},
        "clip_range": {"falling_from": 0.2},
    },
    steps=100_000,
    peers={"sb3": "stable_baselines3.PPO"},
)
