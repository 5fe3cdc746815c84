"""Makes a run's algorithm, on the device that suits the amount of its arithmetic."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rltrain.algorithms.interface import Algorithm, Setup
from rltrain.algorithms.parts.recorded import Mixed, Recorded
from rltrain.compile.compiler import Compiler
from rltrain.compile.torch_private import DispatchMode
from rltrain.envs.agents.rows import games_of, instances_in
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput, Notify
from rltrain.networks.actor_critic import Model
from rltrain.networks.layers import use_bf16
from rltrain.networks.user_modules import EXAMPLE_ROWS, UserModule, example
from rltrain.runtime import devices, ranks
from rltrain.runtime.devices import DeviceOptions
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import HOST, Replica
from rltrain.training.config import Config
from rltrain.training.offline import data_of

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm)


@dataclass(frozen=True)
class Work:
    """Counts of multiply-adds."""

    acting: int  # for one step of all envs
    update: int  # for the forward pass of one batch through the whole model


@dataclass(frozen=True)
class Learner:
    """An algorithm, with where it learns and acts."""

    algorithm: Algorithm
    compiler: Compiler  # holds its updates, not yet compiled
    device: torch.device  # on which it learns
    inference: torch.device
    env_device: torch.device  # for a batched env
    replica: Replica  # of the actor, on `inference`
    precision: str
    threads: int
    work: Work
    banner_rows: dict[str, str]

    def configure_torch(self, cleanup: ExitStack) -> None:
        """Change torch's process-wide settings until `cleanup` puts them back."""
        cleanup.enter_context(devices.using_threads(self.threads))
        if "cuda" in (self.device.type, self.inference.type):
            cleanup.enter_context(devices.gpu_arithmetic(self.precision))


def make_learner(
    config: Config,
    options: DeviceOptions,
    envs: VectorEnv,
    init_from: Path | None,
    notify: Notify,
) -> Learner:
    """Make the algorithm on `options.training`.

    Where `auto` has a GPU to choose, it is made on the CPU first, and stays there if it is small.
    """
    games = games_of(envs)
    if games and config.run.data:
        raise BadInput("A data set holds the episodes of one agent. Leave out data= for this env.")
    data = data_of(config, envs, notify)

    def make_on(device: torch.device) -> Learner:
        devices.make_current(device)
        precision, rows = devices.precision(options, device), dict[str, str]()
        setup = Setup(
            observations=envs.observations,
            actions=envs.actions,
            num_envs=envs.count,
            steps=config.run.steps,
            network=config.run.network,
            device=device,
            bf16=precision == "bf16",
            seeds=Seeds(config.run.seed, ranks.number()),
            compiler=Compiler(),
            notify=notify,
            describe=rows.__setitem__,
            init_from=init_from,
            data=data,
            teacher=config.run.teacher,
            source=Recorded if config.algo.offline else Mixed if data else None,
            env=config.run.env,
            absent_rows=envs.core.absent_rows,
            agents=games.roster if games else None,
            rows_per_step=envs.count // instances_in(envs),
        )
        # One thread, because initial weights would depend on the count.
        with devices.using_threads(1):
            Seeds(config.run.seed).seed_globals()  # every rank starts from the same weights
            algorithm = config.algorithm(config.algo.with_waiting_actor(setup.steps), setup)
            work = measure_work(algorithm.model, device, envs.count, config.algo.batch_size)
        if data and "data" not in rows:
            raise BadInput(f"{config.algo.name} ignores data. Take its batches from open_source.")
        setup.seeds.seed_globals()
        _notice_training_layers(algorithm, notify)

        inference = env_device = devices.env_device(options, device)
        if envs.device is None:  # else their tensors stay where they are
            inference = devices.inference_device(options, device, work.acting)
        replica = Replica(algorithm.model.actor, device, inference, config.algo.overlap)
        if inference.type != device.type:  # a CPU may have to emulate it
            use_bf16(replica.module, False)
        cpu_acting_work = work.acting if inference.type == "cpu" else 0
        threads = devices.thread_count(options, device, work.update, cpu_acting_work)
        places = device, inference, env_device
        return Learner(algorithm, setup.compiler, *places, replica, precision, threads, work, rows)

    if devices.may_leave_the_gpu_idle(options, envs.device):
        with suppress(BadInput):  # a replay may fit on the GPU only; any other error comes again
            if small := _if_small(make_on(HOST)):
                return small
    return make_on(devices.training_device(options))


def _if_small(learner: Learner) -> Learner | None:
    """The learner, with the reason in its banner, if the CPU is the faster device for it."""
    if not devices.is_faster_on_the_cpu(learner.work.update, learner.work.acting):
        return None
    reason = (
        f"not used: updates this small ({learner.work.update:,} multiply-adds in a batch) "
        "are faster on the CPU. device=cuda uses it"
    )
    return replace(learner, banner_rows=learner.banner_rows | {"gpu": reason})


def _notice_training_layers(algorithm: Algorithm, notify: Notify) -> None:
    modules = algorithm.model.modules()
    if any(isinstance(module, UserModule) and module.has_training_layers() for module in modules):
        notify(
            "Your module runs in evaluation mode, so its dropout is off and its batch norm keeps "
            "its statistics. nn.LayerNorm works as usual."
        )


def measure_work(model: Model, device: torch.device, envs: int, batch_size: int) -> Work:
    """Count the products that the actor really runs, and estimate the critics' from their weights.

    A convolution uses each weight at many positions: a critic's, as often as the actor's.
    """
    actor, observations = model.actor, model.architecture.observations.for_actor()
    obs = {
        key: example(observations.parts[key]).to(device, dtype)
        for key, (_, dtype) in observations.layouts().items()
    }
    noise = torch.zeros(EXAMPLE_ROWS, actor.head.size, device=device)
    carry = torch.zeros(EXAMPLE_ROWS, actor.body.carry_size, device=device)
    with torch.no_grad(), _Products() as counted:
        actor(obs, noise, carry)
    in_actor = (counted.dense + counted.convolved) // EXAMPLE_ROWS

    (all_dense, all_kernels), (dense, kernels) = _weights(model), _weights(actor)
    uses = counted.convolved / EXAMPLE_ROWS / kernels if kernels else 1
    in_critics = all_dense - dense + round((all_kernels - kernels) * uses)
    return Work(acting=in_actor * envs, update=(in_actor + in_critics) * batch_size)


class _Products(DispatchMode):
    """Adds up multiply-adds. torch's own FlopCounterMode takes seconds to import what it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.dense = self.convolved = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket in _PRODUCTS:
            self.dense += result.numel() * args[-1].shape[-2]
        elif op.overloadpacket is _aten.convolution:
            self.convolved += result.numel() * args[1].shape[1:].numel()
        return result


def _weights(module: nn.Module) -> tuple[int, int]:
    """The number of weights outside convolutions, and in them."""
    convolutions = [m for m in module.modules() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    kernels = sum(convolution.weight.numel() for convolution in convolutions)
    return sum(parameter.numel() for parameter in module.parameters()) - kernels, kernels
