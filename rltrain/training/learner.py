"""Makes a run's algorithm, on the device that suits it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rltrain.algorithms.interface import Algorithm, Setup
from rltrain.algorithms.parts.recorded import Mixed, Recorded
from rltrain.compile.compiler import Compiler
from rltrain.envs.agents.rows import games_of, instances_in
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput
from rltrain.networks.user_modules import UserModule
from rltrain.runtime import devices, ranks
from rltrain.runtime.devices import DeviceOptions
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import HOST
from rltrain.training.config import Config
from rltrain.training.offline import data_of
from rltrain.training.work import Work, measure_work


@dataclass(frozen=True)
class Learner:
    """An algorithm, with where and how it learns."""

    algorithm: Algorithm
    compiler: Compiler  # holds its updates, not yet compiled
    device: torch.device
    precision: str
    work: Work
    banner_rows: dict[str, str]


def make_learner(
    config: Config,
    options: DeviceOptions,
    envs: VectorEnv,
    init_from: Path | None,
    notify: Callable[[str], None],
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
        return Learner(algorithm, setup.compiler, device, precision, work, rows)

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


def _notice_training_layers(algorithm: Algorithm, notify: Callable[[str], None]) -> None:
    modules = algorithm.model.modules()
    if any(isinstance(module, UserModule) and module.has_training_layers() for module in modules):
        notify(
            "Your module runs in evaluation mode, so its dropout is off and its batch norm keeps "
            "its statistics. nn.LayerNorm works as usual."
        )
