"""What runs on the simulated GPU. To test a new algorithm or feature there, add a row."""

from tests.controllers.naming import own
from tests.datasets.envs import recorded
from tests.helpers import HISTORY, OFFLINE, ROOT, feature, game, items, mixed, replay_env, set_env

FRAMES = f"env={ROOT / 'tests' / 'simulated_gpu' / 'frames.py'}:Frames"
PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=7"
BITS = replay_env("Bits"), "env.kwargs.size=3"
BOARD = f"env={ROOT / 'tests' / 'tensor_envs.py'}:Board", "algo.cost_limit=1"
TEACHER = ROOT / "tests" / "fixtures" / "format-1" / "fast_td3" / "last.pt"
TOYS = ROOT / "tests" / "envs" / "simulators" / "toys.py"
TWO_TASKS = "env.tasks=[Pendulum-v1,Pendulum-v1]", "env.max_episode_steps=7"

# One row for each file of configs/algo.
ALGORITHMS = {
    "ppo": ["env=CartPole-v1"],
    "dqn": ["env=CartPole-v1", "env.frame_stack=3", "algo.target_every=8"],
    "ddpg": [*PENDULUM],
    "td3": [*PENDULUM, "algo.noise.kind=ou", "algo.normalize_obs=true"],
    "sac": [*PENDULUM, "algo.n_step=3", "algo.buffer_size=30"],
    "tqc": [*PENDULUM, "algo.critic.quantiles=5", "algo.pink_noise=true"],
    "rainbow": ["env=CartPole-v1", "algo.target_every=8", "algo.buffer_size=12"],
    "flash_sac": [*PENDULUM, "network.hidden=[4]"],
    "drq": [
        set_env("Dot"),
        "network.cnn_layers=[[4,3,4]]",
        "network.cnn_features=4",
        "algo.normalize_obs=true",
        "algo.obs_normalizer.images=true",
    ],
    "fast_td3": [*PENDULUM],
    "fast_sac": [*PENDULUM, "algo.critic.target_reduction=subset_min", "algo.critic.count=3"],
    "bc": [*PENDULUM, recorded("Pendulum-v1"), "env.frame_stack=2"],
    "iql": ["env=CartPole-v1", recorded("CartPole-v1"), "algo.n_step=2"],
    "td3_bc": [*PENDULUM, recorded("Pendulum-v1")],
    "distill": ["network.hidden=[16,16]", *PENDULUM, f"teacher={own('Integrator')}"],
}

GAMES = "unlike agents", "self-play"
FEATURES = {
    "memory": [*PENDULUM, "network=lstm", "algo.context_length=4", *HISTORY],
    "parts for robots": [
        *("env=TorchPendulum", "env.kwargs.episode_steps=5", "env.stagger=true"),
        *("algo.adaptive_kl=0.01", "algo.value_clip=0.2", f"algo.symmetry={TOYS}:left_for_right"),
    ],
    "cost limit": [feature("Toll"), "algo.cost_limit=2", "env.kwargs.length=3"],
    "images and masks": [*mixed("image grid", "multi"), "env.frame_stack=2"],
    "squashing and the KL stop": [
        *TWO_TASKS,
        "algo.squash=true",
        "algo.target_kl=1e-5",
        "algo.batch_size=4",
    ],
    "a user's module": [*PENDULUM, "network.actor_body._target_=tests.user_modules.Residual"],
    "an env on the GPU": ["algo=fast_td3", "env=TorchPendulum", "env.kwargs.episode_steps=5"],
    "recorded rounds": [*BOARD, "network=gru", "algo.context_length=2"],
    "a replay of images": ["algo=dqn", *mixed("image bits", "discrete"), "env.frame_stack=2"],
    "hindsight": ["algo=dqn", *BITS, "algo.hindsight=true", "algo.n_step=2"],
    "discrete SAC with memory and a cost limit": [
        *("algo=sac", *BITS, "env.kwargs.masked=true", "algo.cost_limit=0", "network=gru"),
        *("algo.context_length=2", "algo.burn_in=1"),
    ],
    "cloning with memory": [
        "algo=bc",
        *PENDULUM,
        recorded("Pendulum-v1"),
        "network=gru",
        "algo.context_length=2",
    ],
    "a policy teaches a student with memory on the GPU": [
        *("algo=distill", f"env={own('HiddenSpeed')}", "env.kwargs.episode_steps=5"),
        *(f"teacher={TEACHER}", "env.privileged=[state]", "network=gru", "algo.context_length=2"),
    ],
    "data beside a replay": [
        "algo=sac",
        *PENDULUM,
        recorded("Pendulum-v1"),
        "algo.prioritized=true",
    ],
    "attention, a choice among items and curiosity": [
        *(*items(), "network=attention", "network.item_layers=1", "network.item_features=4"),
        "algo.curiosity=0.03",
    ],
    "a choice among a graph's nodes": [
        *("algo=sac", *items("graph"), "network.item_layers=1", "network.item_features=4"),
        "algo.normalize_obs=true",
    ],
    "curiosity in a replay": ["algo=td3", *PENDULUM, "algo.curiosity=true"],
    "unlike agents": [game("Unlike")],
    "self-play": [game("Nim"), "env.opponent=self", "env.pool.every=8"],
    "data on the host": ["algo=td3_bc", *PENDULUM, recorded("Pendulum-v1"), "algo.buffer_on=host"],
    "a replay on the host": ["algo=td3", *TWO_TASKS, "algo.buffer_on=host"],
}


def _words(words):
    """One or two updates in a round are enough, and an operation takes ten times as long here."""
    if OFFLINE & set(words):
        return words
    if "algo=distill" in words:
        return [*words, "algo.rollout_steps=4", "algo.batch_size=8", "algo.buffer_size=16"]
    if "algo=ppo" in words:
        return [*words, "algo.epochs=1"]
    if any(word.startswith("algo=") for word in words):
        return [*words, "algo.updates_per_step=0.5"]
    return ["algo.rollout_steps=4", "algo.batch_size=8", *words, "algo.epochs=1"]


CASES = {name: _words([f"algo={name}", *words]) for name, words in ALGORITHMS.items()}
CASES |= {name: _words(words) for name, words in FEATURES.items()}
