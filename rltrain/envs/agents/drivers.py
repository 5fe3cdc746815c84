"""Plays a PettingZoo env, parallel or turn by turn, and tells what each move brought each agent."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rltrain.envs.layers import comes_from, layers_of
from rltrain.envs.vector.columns import as_cost
from rltrain.errors import BadInput, RunFailure

Choose = Callable[[Any], Any]  # gives an agent's action

_TURNS_AS_PARALLEL = "turn_based_aec_to_parallel_wrapper"


class Report(NamedTuple):
    """What has happened to one agent since its last move."""

    agent: Any
    obs: Any  # None if the env gave none, as it may at an agent's end
    reward: Any
    terminated: bool
    truncated: bool
    info: Any
    acts: bool  # the next move is its own


def is_game(env: Any) -> bool:
    """Whether `env` has PettingZoo's interface, whatever it inherits from."""
    return (
        comes_from(env, "pettingzoo")
        or hasattr(type(env), "possible_agents")
        or ("possible_agents" in getattr(env, "__dict__", ()))
    )


def refuse_late(agent: Any, what: str, amount: float | None) -> None:
    """Raise `BadInput` unless the reward or cost of an agent that has ended is nothing."""
    if amount:
        raise BadInput(
            f"{agent} gets a {what} of {amount:g} while it is out of the game, and nothing can "
            f"learn from that. End it only after its last {what}, and ignore its actions till then."
        )


class ParallelDriver:
    """All agents move at once."""

    takes_turns = False

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> list[Report]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadInput("A parallel env's reset() should return (observations, infos).")
        obs, infos = result
        return [self._going_on(agent, obs, 0.0, infos.get(agent, {})) for agent in self.env.agents]

    def move(self, choose: Choose) -> list[Report]:
        movers = list(self.env.agents)
        result = self.env.step({agent: choose(agent) for agent in movers})
        if not (isinstance(result, tuple) and len(result) == 5):
            raise BadInput(
                "A parallel env's step() should return five dicts by agent: "
                "(observations, rewards, terminations, truncations, infos)."
            )
        obs, rewards, terminations, truncations, infos = result
        reports, staying = [], set(self.env.agents)
        # Some envs list a reward of 0 for the agents that are not in the game.
        paid = [
            agent for agent, reward in rewards.items() if agent not in staying and as_cost(reward)
        ]
        for agent in dict.fromkeys([*movers, *self.env.agents, *paid]):
            reward, info = rewards.get(agent, 0.0), infos.get(agent, {})
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or not (truncated or agent in staying)
            if terminated or truncated:
                ending = terminated, truncated, info, False
                reports.append(Report(agent, obs.get(agent), reward, *ending))
            else:
                reports.append(self._going_on(agent, obs, reward, info))
        return reports

    def is_over(self, reports: list[Report]) -> bool:
        """Some envs keep their agents in `agents` after the end."""
        return not any(report.acts for report in reports)

    def waiting(self) -> Iterator[Report]:
        """No agent waits for its turn."""
        return iter(())

    def forget(self) -> None:
        """It keeps nothing of a game."""

    def _going_on(self, agent: Any, obs: Any, reward: Any, info: Any) -> Report:
        if agent not in obs:
            raise RunFailure(f"{agent} is in the env's agents, but it got no observation.")
        return Report(agent, obs[agent], reward, False, False, info, True)


class TurnDriver:
    """One agent moves at a time. What arrives between its turns belongs to its last move."""

    takes_turns = True

    def __init__(self, env: Any) -> None:
        self.env = env
        # By the env's `rewards`, what each agent has earned since its last move. None: unknown.
        self._earned: dict[Any, float] | None = None
        self._left: dict[Any, float] = {}  # what `rewards` still showed for those who have left

    def reset(self, seed: int | None) -> list[Report]:
        self.env.reset(seed=seed)
        self._left = {}
        at_first = getattr(self.env, "_cumulative_rewards", {})
        self._earned = _numbers(at_first) if hasattr(self.env, "rewards") else None
        return self._until_a_move([])

    def move(self, choose: Choose) -> list[Report]:
        """Make the move of the agent whose turn it is."""
        before = list(self.env.agents)
        self.env.step(choose(self.env.agent_selection))
        if self._earned is not None:
            for agent, reward in _numbers(self.env.rewards).items():
                self._earned[agent] = self._earned.get(agent, 0.0) + reward
                if self._left.get(agent, reward) != reward and agent not in self.env.agents:
                    refuse_late(agent, "reward", reward)
        return self._until_a_move(before)

    def forget(self) -> None:
        """Hear that the env has been put into the middle of another game."""
        self._earned = None

    def is_over(self, reports: list[Report]) -> bool:
        return not self.env.agents

    def waiting(self) -> Iterator[Report]:
        """What the agents whose turn it is not would hear now."""
        env = self.env
        for agent in env.agents:
            if agent != env.agent_selection:
                heard = env.observe(agent), env._cumulative_rewards[agent], env.terminations[agent]
                yield Report(agent, *heard, False, env.infos[agent], False)

    def _until_a_move(self, before: list[Any]) -> list[Report]:
        """An agent that has ended gets one more turn, which brings its last reward."""
        env, reports = self.env, list[Report]()
        while env.agents:
            agent, (obs, reward, terminated, truncated, info) = env.agent_selection, env.last()
            acts = not (terminated or truncated)
            if not acts and any(report.agent == agent for report in reports):
                raise RunFailure(
                    f"{agent} has ended, but the env keeps giving it turns. In step(), call "
                    "self._was_dead_step(action) for an agent that has ended."
                )
            self._check(agent, reward)
            reports.append(Report(agent, obs, reward, terminated, truncated, info, acts))
            if acts:
                break
            env.step(None)
            self._left[agent] = as_cost(getattr(env, "rewards", {}).get(agent)) or 0.0
        if gone := set(before).difference(env.agents, (report.agent for report in reports)):
            raise RunFailure(
                f"The env removed {min(map(str, gone))} from its agents without a last turn, so "
                "its last reward is lost. Set its termination, and leave the removing to "
                "self._was_dead_step(action) in step()."
            )
        return reports

    def _check(self, agent: Any, reward: Any) -> None:
        """As PettingZoo's `api_test` does. Where the two differ, we cannot know which is meant."""
        if self._earned is None or (told := as_cost(reward)) is None or math.isnan(told):
            return
        earned = self._earned.get(agent, 0.0)
        if not math.isclose(told, earned, rel_tol=1e-3, abs_tol=1e-4):
            raise BadInput(
                f"The env's last() gives {agent} a reward of {told:g}, but its rewards since its "
                f"last move add up to {earned:g}. In step(), first set "
                "self._cumulative_rewards[mover] = 0, then set self.rewards of every agent, and "
                "last call self._accumulate_rewards()."
            )
        self._earned[agent] = 0.0


def _numbers(rewards: Any) -> dict[Any, float]:
    return {agent: as_cost(reward) or 0.0 for agent, reward in rewards.items()}


Driver = ParallelDriver | TurnDriver


def driver_for(env: Any) -> Driver:
    """An env of turns that only changes after a whole cycle is played as a parallel one."""
    layers = [type(layer).__name__ for layer in layers_of(env)]
    if layers[0] == _TURNS_AS_PARALLEL:  # which asks all agents for a move, and takes only one
        return driver_for(env.aec_env)
    if _TURNS_AS_PARALLEL in layers:
        raise BadInput(
            "The env is wrapped by turn_based_aec_to_parallel, which drops the moves of all agents "
            "but one. Leave that out: rltrain plays a game of turns as it is."
        )
    if not hasattr(env, "last"):
        return ParallelDriver(env)
    if getattr(env, "metadata", {}).get("is_parallelizable"):
        from pettingzoo.utils.conversions import aec_to_parallel

        return ParallelDriver(aec_to_parallel(env))
    return TurnDriver(env)
