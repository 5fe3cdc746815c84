"""Puts tasks, agents, stacked frames and a history around a vector of envs."""

from collections.abc import Collection

from rltrain.envs.agents.describing import Game
from rltrain.envs.agents.rows import AgentEnvs
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.wrappers.action_scale import scaled
from rltrain.envs.wrappers.observations import HistoryEnvs, ItemMaskEnvs, StackedEnvs, TaskEnvs
from rltrain.errors import BadInput, Notify, ignore
from rltrain.spaces.observations import sets_in


def wrapped(
    envs: VectorEnv,
    options: EnvOptions,
    history: Collection[str],
    notify: Notify = ignore,
    first_number: int = 0,
) -> VectorEnv:
    """`envs` as the policy sees them. `history` names the parts to add.

    `first_number` is that of the first env, if these are only some of a run's.
    """
    if (tasks := len(options.specs())) > 1:
        envs = TaskEnvs(envs, tasks, first_number)
    if chosen := sets_in(envs.observations.chosen()):
        envs = ItemMaskEnvs(envs, chosen[0][0].mask)
    elif options.action_of or (options.sets and not _may_have_sets(envs)):
        raise BadInput(f"{options.name()} has no sets. Leave out env.sets and env.action_of.")
    game: object = envs.actions
    if isinstance(game, Game):  # it stacks each agent's frames
        envs = AgentEnvs(envs, game, options)
    elif named := _keys_for_agents(options):
        raise BadInput(
            f"{named[0]} is for a PettingZoo env with several agents, but {options.name()} is not "
            "one. Leave it out."
        )
    elif (options.frame_stack or 1) > 1:
        envs = StackedEnvs(envs, options.frame_stack or 1, options.frame_padding)
    if options.frame_padding != "reset" and not isinstance(envs, StackedEnvs):
        raise BadInput(
            "env.frame_padding is for env.frame_stack, and not for Atari or several agents. "
            "Set env.frame_padding=reset."
        )
    envs.actions = scaled(envs.actions, options.action_scale, notify)
    return HistoryEnvs(envs, history) if history else envs


def _may_have_sets(envs: VectorEnv) -> bool:
    return isinstance(envs.actions, Game) or bool(sets_in(envs.observations.parts))


def _keys_for_agents(options: EnvOptions) -> list[str]:
    is_set = {
        "env.opponent": options.opponent,
        "env.learners": options.learners,
        "env.teams": options.teams,
        "env.central_critic": options.central_critic != "auto",
    }
    return [key for key, value in is_set.items() if value]
