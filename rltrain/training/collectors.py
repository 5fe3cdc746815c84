"""Chooses how a run collects its rounds. Every kind plays the same ones."""

from collections.abc import Callable
from typing import Any

from rltrain.collecting.acting import Acting
from rltrain.collecting.actors import ActorCollector
from rltrain.collecting.fused import FusedCollector
from rltrain.collecting.halves import HalvesCollector, suits_halves
from rltrain.collecting.stepped import SteppedCollector
from rltrain.collecting.stretches import (
    LONGEST_STRETCH,
    FusedStretchCollector,
    StretchCollector,
    can_plan_steps,
)
from rltrain.envs.agents.rows import games_of
from rltrain.envs.checks.faults import is_quick_to_check
from rltrain.envs.vector.tensor_steps import NotRecordable, offers_tensor_step
from rltrain.errors import Notify
from rltrain.runtime.seeds import Seeds
from rltrain.training.config import Config
from rltrain.training.envs import TrainingEnvs
from rltrain.training.learner import Learner
from rltrain.training.stretches import suits_stretches


def fastest_collector(
    config: Config,
    training: TrainingEnvs,
    acting: Acting,
    learner: Learner,
    seeds: Seeds,
    total_steps: int,
    notify: Notify,
) -> SteppedCollector:
    envs, algo, exploration = training.envs, config.algo, learner.algorithm.exploration

    def make(kind: Callable[..., SteppedCollector], **more: Any) -> SteppedCollector:
        return kind(
            envs=envs,
            acting=acting,
            exploration=exploration,
            seeds=seeds,
            compiler=learner.compiler,
            gamma=algo.gamma,
            training_device=learner.device,
            scheduled_steps=total_steps if config.run.env.schedule else 0,
            **{"rollout_steps": algo.rollout_steps} | more,
        )

    in_stretches = suits_stretches(config, envs, learner)
    if offers_tensor_step(envs):
        try:
            is_planned = in_stretches and can_plan_steps(envs, exploration)
            return make(FusedStretchCollector if is_planned else FusedCollector)
        except NotRecordable as reason:
            notify(f"The env is stepped from Python, which is slower, because {reason}.")
    # Other players, and noise that follows episodes, tie the envs' steps to each other.
    games = games_of(envs)
    is_tied = exploration.follows_episodes() or (games and not games.all_learn_at_once())
    if training.in_workers and not is_tied and (algo.rollout_steps > 1 or algo.overlap):
        return make(
            ActorCollector,
            workers=training.in_workers,
            options=config.run.env,
            history=config.run.network.history(),
            acting_work=learner.work.acting,
        )
    if not is_tied and algo.rollout_steps > 1 and suits_halves(envs, acting):
        return make(HalvesCollector)
    if in_stretches and envs.device is None and is_quick_to_check(envs.observations, envs.count):
        return make(StretchCollector, rollout_steps=LONGEST_STRETCH)
    return make(SteppedCollector)
