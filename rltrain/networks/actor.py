"""The actor, and the plain data from which a policy's networks are built."""

import copy
from collections.abc import Mapping

from torch import Tensor, nn

from rltrain.config.options import Options
from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution
from rltrain.networks.body import SharedEncoder, make_body
from rltrain.networks.critics import EnsembleOptions
from rltrain.networks.heads import DiscreteHead, Head, HeadOptions, make_head
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.networks.options import NetworkOptions
from rltrain.networks.sets import ItemFeatures, Obs
from rltrain.networks.value_head import ValueHead, ValueHeadOptions
from rltrain.spaces.actions import Actions, DiscreteActions
from rltrain.spaces.agents import Roster
from rltrain.spaces.observations import MASK, PREVIOUS_ACTION, Observations, Part, sets_in
from rltrain.spaces.sets import allowed_items


class Architecture(Options):
    """The spaces and the settings that shape a model. `Setup.architecture` makes one."""

    observations: Observations
    actions: Actions
    network: NetworkOptions
    normalizer: NormalizerOptions | None
    head: HeadOptions
    ensemble: EnsembleOptions | None = None
    values_cost: bool = False  # the critic has a second output
    value_head: ValueHeadOptions | None = None  # DQN's, unless it is plain
    agents: Roster | None = None  # of a PettingZoo env

    def critic_parts(self) -> dict[str, Part]:
        """What the critic encodes itself. Shared layers already carry the actor's parts."""
        parts = self.observations.parts
        if self.network.shared and not self.ensemble:
            return {key: part for key, part in parts.items() if part.privileged}
        if self.network.critic_reads == "privileged":
            return {key: p for key, p in parts.items() if p.privileged or p.kind == "task"}
        return parts

    def critic_reads_only_features(self) -> bool:
        """Then the features from acting give the values, without a second pass through a CNN."""
        return self.network.shared is True and not (self.critic_parts() or self.network.memory)

    def scored_items(self) -> dict[str, Part]:
        """The parts of a set that actions choose from, unless the network flattens it."""
        return {} if self.network.encoder == "mlp" else self.observations.chosen()

    def spaces(self, observations: Observations, actions: Actions) -> tuple[Observations, Actions]:
        """The spaces as the weights know them: without the room in sets, if any would do."""
        network = self.network
        if network.encoder == "mlp" or network.actor_body or network.critic_body:
            return observations, actions
        if observations.chosen() and PREVIOUS_ACTION not in observations.parts:
            actions = actions.model_copy(update={"choices": 1})
        return observations.of_any_size(), actions

    def with_rows(self, rows: Mapping[str, int]) -> "Architecture":
        """With so many `rows` in its sets, by their mask's key, if the weights allow that."""
        parts, actions = dict(self.observations.parts), self.actions
        for key, part in parts.items():
            if part.items and part.items.mask in rows:
                parts[key] = part.with_rows(count := rows[part.items.mask])
                if part.items.chosen:
                    parts[MASK] = parts[MASK].model_copy(update={"shape": [count]})
                    actions = actions.model_copy(update={"choices": count})
        spaces = {"observations": Observations(parts=parts), "actions": actions}
        return (
            self.model_copy(update=spaces)
            if self.fits(Observations(parts=parts), actions)
            else self
        )

    def with_most_room(self) -> "Architecture":
        """With an action for each of `env.max_items` items, unless the env's mask fixes them."""
        parts = self.observations.parts
        for items, _ in sets_in(self.observations.chosen()):
            if items.most > parts[MASK].shape[0] and parts[MASK].implied:
                return self.with_rows({items.mask: items.most})
        return self

    def fits(self, observations: Observations, actions: Actions) -> bool:
        """Whether its weights can act in these spaces."""
        return self.spaces(observations, actions) == self.spaces(self.observations, self.actions)


class Actor(nn.Module):
    """A normaliser, a body and a head: all that acting needs on the inference device.

    It is the only network that takes raw observations.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        network, observations = architecture.network.for_actor(), architecture.observations
        self.normalizer = ObservationNormalizer(observations, architecture.normalizer)
        parts = observations.for_actor().parts
        is_shared = architecture.ensemble and network.shared is True
        self.shared = SharedEncoder(parts if is_shared else {}, network)  # the critics train it
        self.body = make_body("actor", self.shared.encoded(parts), network.hidden, network)
        actions, head, values = architecture.actions, architecture.head, architecture.value_head
        self.head: Head
        if values and isinstance(actions, DiscreteActions):
            self.head = ValueHead(self.body.size, actions, network, head, values)
        else:
            self.head = make_head(self.body.size, actions, network, head)
        self._chosen = [items.mask for items, _ in sets_in(observations.chosen())]
        self.items: ItemFeatures | None = None
        if scored := architecture.scored_items():
            assert isinstance(self.head, DiscreteHead)
            self.items = ItemFeatures(scored, self.body.size, network)
            self.head.score_each_item(self.items.size, network)

    def check_head(self) -> None:
        """A user's model may have replaced the head that was made for items."""
        # A head with a `score_each_item` of its own has been written for them.
        is_inherited = (
            getattr(type(self.head), "score_each_item", 0) is DiscreteHead.score_each_item
        )
        if self.items and is_inherited and not self.head.scores_items:
            raise BadInput(
                f"{type(self.head).__name__} has weights for each action, but under env.action_of "
                "all items share theirs. In your model, call "
                "head.score_each_item(self.actor.items.size, architecture.network)."
            )

    def own_parameters(self) -> list[nn.Parameter]:
        """Those that the actor's loss trains."""
        shared = set(self.shared.parameters())
        return [parameter for parameter in self.parameters() if parameter not in shared]

    def forward(self, obs: Obs, noise: Tensor, carry: Tensor) -> tuple[Tensor, ...]:
        """From raw observations to the env's actions, samples, log-probabilities and next carry."""
        seen = self.see(obs)
        features, carry = self.body.step(seen, carry)
        return *self.decide(features, seen, noise), carry

    def see(self, obs: Obs) -> dict[str, Tensor]:
        """From raw observations to what the other methods take, and what a batch holds."""
        return self.shared(self.normalizer(obs))

    def decide(self, features: Tensor, obs: Obs, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From features to the env's actions, the samples and their log-probabilities."""
        distribution = self.choose(features, obs)
        sample = distribution.sample(noise)
        return self.head.to_env(sample), sample, distribution.log_prob(sample)

    def distribution(self, obs: Obs) -> Distribution:
        """The distribution of actions for what `see` gives, or a batch holds."""
        return self.choose(self.body(obs), obs)

    def choose(self, features: Tensor, obs: Obs) -> Distribution:
        """The distribution of the allowed actions, from the body's features of `obs`."""
        mask = obs.get(MASK)
        for held in (obs[key] for key in self._chosen):  # a deployed policy gets no other mask
            allowed = allowed_items(held)
            mask = allowed if mask is None else mask & allowed
        return self.head(self.items(obs, features) if self.items else features, mask)

    def head_for(self, actions: Actions) -> Head:
        """The head that draws noise for `actions`, which may choose among more or fewer items."""
        if not (self.items and isinstance(actions, DiscreteActions)):
            return self.head
        head = copy.copy(self.head)
        head.size = actions.choices
        return head
