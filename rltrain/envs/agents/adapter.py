"""A whole game as one Gymnasium env, so workers, resuming and video need not know of agents."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.data.episodes import FIELDS
from rltrain.envs.agents.describing import Game, Notify, describe_game
from rltrain.envs.agents.drivers import Report, driver_for, refuse_late
from rltrain.envs.layers import Relay
from rltrain.envs.logged import AgentLog
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.columns import as_cost
from rltrain.envs.vector.interface import episode_seed
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.nesting import flat_mask
from rltrain.spaces.observations import (
    MASK,
    Described,
    Observations,
    Part,
    blank,
    corner,
    without_tensors,
)

NEWS = "@news"  # a row for each agent, with these columns:
REWARD, COST, TERMINATED, TRUNCATED, ACTS = range(5)
OF_AGENTS = "@agents"  # among the `FIELDS` of a game's last info: the columns of each agent


class MultiAgentAdapter(Relay, gym.Env):
    """Its observation has a row for each agent, and its action is a joint one of `Game`.

    An agent's row is written when it is to move and when it ends, which `NEWS` tells.
    """

    def __init__(
        self, env: Any, options: EnvOptions, seed: int, notify: Notify, game: Game | None = None
    ) -> None:
        """Without the `game` of another instance, a reset with `seed` has to show the spaces."""
        self.env, self._driver = env, driver_for(env)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = options.kwargs.get("render_mode")
        self.watch: Callable[[Report], None] | None = None  # sees what the env gives
        self._cost_key = options.cost_key
        self._mask_key = "action_mask" if options.action_mask == "auto" else options.action_mask
        self._unplayed: tuple[int, list[Report]] | None = None
        if game is None:
            first = self._driver.reset(seed)
            game = describe_game(self._driver, first, options, notify)
            self._unplayed = None if options.schedule else (seed, first)
        self.game, self._roles = game, game.roster.roles_by_agent()
        self._seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}

        count = len(self._roles)
        self.log, self._left = AgentLog(options.log_keys, count), set[Any]()
        self._blanks = {key: blank(part, count) for key, part in game.parts.items()}
        self._blanks |= {key: blank(part) for key, part in game.state.items()}
        self._blanks[NEWS] = np.zeros((count, ACTS + 1))
        if MASK in game.parts:
            self._blanks[MASK][:] = [role.mask_in(game.actions) for role in self._roles]
        self._columns = {key: rows.copy() for key, rows in self._blanks.items()}
        parts = {
            key: Part(path=[key], kind="box", shape=list(rows.shape), dtype=rows.dtype.name)
            for key, rows in self._columns.items()
        }
        self.observation_space = Described(Observations(parts=parts))
        self.action_space = Described(game)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for key, rows in self._columns.items():
            rows[...] = self._blanks[key]
        unplayed, self._unplayed = self._unplayed, None
        reports = unplayed[1] if unplayed and unplayed[0] == seed else self._driver.reset(seed)
        if self._driver.is_over(reports):
            raise RunFailure("After reset(), the env has no agent that can act. Fill its agents.")
        self._left.clear()
        self._write(reports, is_over=False)
        self.log.clear()  # as for a single env, only the infos of steps count
        return self._columns, {}

    def step(self, action: np.ndarray) -> Any:
        self._columns[NEWS][:] = 0.0
        if not action[0]:
            return self._columns, 0.0, False, False, {}
        moves, shared = action[1:].reshape(len(self._roles), -1), self.game.actions

        def choose(agent: Any) -> Any:
            seat = self._seat_of(agent)
            return self._roles[seat].action_from(moves[seat], shared)

        reports = self._driver.move(choose)
        is_over = self._driver.is_over(reports)
        self._write(reports, is_over)
        # The agents' own costs are in the news. This tells the vector that there are any.
        key = self._cost_key
        info = next(({key: own.info[key]} for own in reports if key in own.info), {})
        info |= self._last_info() if is_over else {}
        return self._columns, float(self._columns[NEWS][:, REWARD].sum()), is_over, False, info

    def cut(self) -> dict[str, Any]:
        """Truncate every agent that is still in the game, after a step. Returns the last info."""
        news, waiting = self._columns[NEWS], list(self._driver.waiting())
        self._write(waiting, is_over=False)
        news[:, TRUNCATED] += news[:, ACTS]
        news[[self._seat_of(report.agent) for report in waiting], TRUNCATED] = 1.0
        news[:, ACTS] = 0.0
        return self._last_info()

    def load_log(self, state: dict[str, Any]) -> None:
        """Go on in the game that the env has loaded, with what `log.state_dict` gave then."""
        self.log.load_state_dict(state)
        self._driver.forget()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _write(self, reports: Sequence[Report], is_over: bool) -> None:
        news, ended = self._columns[NEWS], []
        for report in reports:
            if self.watch:
                self.watch(report)
            seat = self._seat_of(report.agent)
            if (reward := as_cost(report.reward)) is None:
                raise RunFailure(f"The reward of {report.agent} is no number: {report.reward!r}.")
            cost = as_cost(report.info[self._cost_key]) if self._cost_key in report.info else 0.0
            if report.agent in self._left and not report.acts:
                refuse_late(report.agent, "reward" if reward else "cost", reward or cost)
                continue
            (self._left.discard if report.acts else self._left.add)(report.agent)
            self.log.hear(seat, report.info)
            news[seat] = reward, cost or 0.0, report.terminated, report.truncated, report.acts
            if report.terminated or report.truncated:
                ended.append(seat)
            if report.obs is not None:
                self._write_observation(seat, report)
        if ended:
            self.log.leave(ended)
        if self.game.state:
            self._write_state(is_over)

    def _write_observation(self, seat: int, report: Report) -> None:
        role = self._roles[seat]
        for key, part in role.parts.items():
            if key != MASK:
                value = part.read(f"{key} of {report.agent}", report.obs)
                self._columns[key][seat, ...][corner(part.shape)] = value
        if MASK in role.parts:
            self._write_mask(seat, report)

    def _write_mask(self, seat: int, report: Report) -> None:
        role = self._roles[seat]
        part = role.parts[MASK]
        own: Any = True  # an agent that has ended needs no mask
        if report.acts and part.path is not None:
            own = part.read(f"action_mask of {report.agent}", report.obs)
        elif report.acts and self._mask_key in report.info:
            own = flat_mask(role.actions, without_tensors(report.info[self._mask_key]))
            if list(own.shape) != part.shape:
                raise BadInput(
                    f"The action mask of {report.agent} has {len(own)} entries. It should have "
                    f"{part.shape[0]}: one for each value of each action."
                )
        self._columns[MASK][seat] = role.mask_in(self.game.actions, own)

    def _write_state(self, is_over: bool) -> None:
        try:
            state = self.env.state()
            for key, part in self.game.state.items():
                self._columns[key][...] = part.read("state()", state)
        except Exception:
            if not is_over:  # else it may be made of the agents, who have left; the last one stays
                raise

    def _last_info(self) -> dict[str, Any]:
        return {FIELDS: {OF_AGENTS: self.log.finish()}}

    def _seat_of(self, agent: Any) -> int:
        if agent not in self._seats:
            raise RunFailure(f"The env has an agent {agent} that is not in its possible_agents.")
        return self._seats[agent]


class AdapterFactory:
    """The first instance shows the `game`, which the others then share."""

    def __init__(self, options: EnvOptions, context: EnvContext | None, notify: Notify) -> None:
        context = context or EnvContext()
        if options.central_critic == "auto" and not context.reads_state:
            options = options.model_copy(update={"central_critic": False})
        self._options, self._seeds, self._notify = options, context.first_seeds, notify
        self.game: Game | None = None

    def adapt(self, env: Any, number: int) -> gym.Env:
        """The PettingZoo `env` as a Gymnasium env. `number` is its place in the vector."""
        options = self._options
        if options.tasks:
            raise BadInput(
                "env.tasks cannot hold an env with several agents, since its agents are the "
                "tasks. Name one env with env=."
            )
        seed = episode_seed(self._seeds[number] if self._seeds else 0, options.seed_bits)
        adapter = MultiAgentAdapter(env, options, seed, self._notify, self.game)
        self.game = adapter.game
        limit = options.max_episode_steps
        return MoveLimit(adapter, limit) if limit else adapter


class MoveLimit(gym.wrappers.TimeLimit):
    """`env.max_episode_steps` for a `MultiAgentAdapter`. It counts the moves of the game."""

    def step(self, action: Any) -> Any:
        if not action[0]:
            return self.env.step(action)
        result = super().step(action)
        if result[3] and not result[2]:
            adapter: Any = self.env
            return *result[:4], result[4] | adapter.cut()
        return result
