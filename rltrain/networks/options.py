"""The `network` section."""

from typing import Annotated, Literal

from pydantic import Field

from rltrain.config.options import Count, Options, Switch, Unused, described
from rltrain.envs.spec import Call
from rltrain.spaces.observations import PREVIOUS_ACTION, PREVIOUS_REWARD, START

NO_MEMORY = "the network has no memory. Add network=lstm, gru or rnn"
_FOR_MEMORY = Unused(NO_MEMORY, lambda network: not network.memory)
_Convolution = Annotated[list[Count], Field(min_length=3, max_length=3)]  # channels, kernel, stride


class NetworkOptions(Options):
    """The keys that shape a policy's networks. `configs/config.yaml` explains each."""

    encoder: Literal["auto", "mlp", "cnn", "attention"]
    hidden: Annotated[
        list[Count],
        Unused(
            "network.actor_body takes its place",
            lambda own: own.actor_body and (own.critic_body or own.critic_hidden is not None),
        ),
    ]
    critic_hidden: Annotated[
        list[Count] | None,
        Unused("network.critic_body takes its place", lambda own: own.critic_body),
    ]
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"]
    layer_norm: Annotated[bool | Literal["critic"], described("true, false or critic")]
    shared: Switch
    orthogonal: bool
    critic_reads: Literal["all", "privileged"]
    task_embedding: Count
    cnn_features: Count | None
    cnn_layers: Annotated[list[_Convolution], Field(min_length=1)] | None
    item_features: Count
    item_layers: Count | None

    memory: Literal["rnn", "gru", "lstm"] | None
    memory_size: Annotated[Count, _FOR_MEMORY]
    memory_layers: Annotated[Count, _FOR_MEMORY]
    memory_projection: Annotated[Count | None, _FOR_MEMORY]
    start_flag: bool
    previous_action: bool
    previous_reward: bool

    encoders: dict[str, Call]
    actor_body: Call | None
    critic_body: Call | None

    def for_actor(self) -> "NetworkOptions":
        """The options as they apply to the actor, which `layer_norm=critic` leaves out."""
        return self.model_copy(update={"layer_norm": self.layer_norm is True})

    def critic_layers(self) -> list[int]:
        """The widths of the critic's own hidden layers."""
        if self.critic_hidden is not None:
            return self.critic_hidden
        return [] if self.shared is True else self.hidden

    def history(self) -> list[str]:
        """The keys of the parts that are added to the env's observation."""
        wanted = self.start_flag, self.previous_action, self.previous_reward
        keys = START, PREVIOUS_ACTION, PREVIOUS_REWARD
        return [key for key, is_wanted in zip(keys, wanted, strict=True) if is_wanted]

    def user_modules(self) -> list[str]:
        """The `_target_` of each module that is the user's own."""
        calls = [*self.encoders.values(), self.actor_body, self.critic_body]
        return [call["_target_"] for call in calls if call]
