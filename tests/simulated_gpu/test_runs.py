"""Whole runs on the simulated GPU. Its kernels are the CPU's, so the CPU's run is the oracle."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rltrain
from rltrain.compile.compiler import PASSED
from tests.helpers import OFFLINE, ROOT, info, rows, small, train_rounds, weights
from tests.simulated_gpu import simulated
from tests.simulated_gpu.cases import ALGORITHMS, CASES, GAMES

RUN = (
    *("steps=64", "log.every=32", "device.precision=fp32", "algo.lr={start:3e-3,end:0}"),
    *("eval.episodes=1", "eval.final_episodes=2", "eval.length_cap=5"),
)
# These stand for the others in a run's whole life: on-policy, from a replay, and from data.
WHOLE_LIFE = "ppo", "sac", "iql"
# These have their data on the host, or ask it for the rewards of new goals or the rows that count.
# A controller runs there too.
NEED_THE_HOST = "data on the host", "a replay on the host", "hindsight", "distill", *GAMES
# These functions do a part of what another does, so only a whole life makes graphs of them.
PARTS_OF_OTHERS = "learn_critics_only", "Acting.play_kernel"


def test_every_algorithm_is_listed():
    assert set(ALGORITHMS) == {path.stem for path in (ROOT / "configs" / "algo").glob("*.yaml")}


def assert_same_run(folder, oracle):
    assert_close(weights(folder), weights(oracle), rtol=0, atol=0)
    assert rows(f"{folder}/episodes.csv") == rows(f"{oracle}/episodes.csv")
    assert info(folder)["final_evaluation"] == info(oracle)["final_evaluation"]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in WHOLE_LIFE else pytest.mark.slow) for x in ALGORITHMS]
)
def test_a_run_trains_stops_resumes_evaluates_and_exports(cli, name):
    """One device runs CUDA graphs, and the other runs eagerly."""
    stop, pace = (
        32,
        ["steps=64"] if name in ("ppo", "distill") else ["algo.warmup_steps=24", "steps=40"],
    )
    if f"algo={name}" in OFFLINE:
        stop, pace = 4, ["steps=8", "log.every=4"]
    words = *small(*CASES[name]), *RUN, *pace
    cli(*words, "dir=cpu")
    for device, acts_on, compiled in (("cuda", "cuda:0", True), ("split", "cpu", False)):
        with simulated() as gpu:
            on_the_gpu = f"device={device}", f"device.compile={compiled}", f"dir={device}"
            assert rltrain.train(*words, *on_the_gpu, callback=lambda _: False).info["step"] == stop
            shutil.copytree(device, f"{device}-moved")
            cli("resume", device)
            scores = json.loads(cli("eval", device, "device=cuda", "episodes=2", "--json").out)
        assert bool(gpu.counts["graph replays"]) == compiled
        resolved = info(device)["resolved"]
        assert (resolved["training"], resolved["inference"]) == ("cuda:0", acts_on)
        assert_same_run(device, "cpu")
        assert scores["return_mean"] == info("cpu")["final_evaluation"]["return_mean"]

        cli("resume", f"{device}-moved", "device=cpu", "device.compile=false")
        assert_same_run(f"{device}-moved", "cpu")

    cli("export", "cuda", "format=pt2")  # the files of `split` hold the same weights
    (part,) = rltrain.load("cpu").model.architecture.observations.parts.values()
    obs = np.full(part.shape, 0.5, np.float32)
    exported = torch.export.load("cuda/last.pt2").module()(torch.from_numpy(obs)[None])
    np.testing.assert_allclose(exported[0], rltrain.load("cpu").act(obs), atol=1e-5)


def weights_after_training(built):
    train_rounds(built.trainer, 2)
    return {key: x.cpu() for key, x in built.trainer.algorithm.model.state_dict().items()}


@pytest.mark.parametrize("name", CASES)
def test_it_learns_what_it_learns_on_the_cpu_in_graphs_and_on_mps(build_case, name):
    """`cpu:0` counts as another device than the host, so its run takes a GPU run's paths."""
    expected = weights_after_training(build_case(name, "cpu:0", "cpu:0"))
    if name not in WHOLE_LIFE:
        with simulated():
            built = build_case(name, "cuda", "cuda")
            programs = built.compiler.programs
            programs[:] = [each for each in programs if not each.name.endswith(PARTS_OF_OTHERS)]
            # The CPU's weights are a stricter oracle than the compiler's own check.
            built.compiler.compile(checks={each.name: PASSED for each in programs})
            learned = weights_after_training(built)
        assert_close(learned, expected, rtol=0, atol=0)
    with simulated("mps"):  # where statistics are float32
        learned = weights_after_training(build_case(name, "mps", "mps"))
    assert_close(learned, expected, rtol=1e-3, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("name", CASES)
def test_split_learns_the_same_and_reads_nothing_back_and_uploads_little(build_case, name):
    """The counts are of the second round's learning, without the round's own upload."""
    with simulated() as gpu:
        built, counts = build_case(name, "cuda", "cpu"), []
        update = built.trainer.algorithm.update

        def counted(*arguments):
            with gpu.counting() as added:
                update(*arguments)
            counts.append(added)

        with mock.patch.object(built.trainer.algorithm, "update", counted):
            learned = weights_after_training(built)
    assert_close(learned, weights_after_training(build_case(name, "cpu:0", "cpu")), rtol=0, atol=0)
    assert counts[1]["kernels"] > 0
    if name not in NEED_THE_HOST:
        assert counts[1]["host reads"] == counts[1]["downloads"] == 0
        assert counts[1]["uploads"] <= 5


def test_split_acts_in_native_code_and_learns_in_graphs(build_case):
    with simulated() as gpu:
        built = build_case("ppo", "cuda", "cpu")
        built.compiler.compile()
        learned = weights_after_training(built)
    assert all(program.code is not program.function for program in built.compiler.programs)
    assert gpu.counts["graph replays"]
    assert_close(learned, weights_after_training(build_case("ppo", "cpu", "cpu")))


def test_a_cpu_run_goes_on_and_is_evaluated_on_mps(cli):
    cli(*small(*CASES["cost limit"]), *RUN, "steps=32", "dir=run")
    with simulated("mps"):
        cli("resume", "run", "steps=64", "device=mps")
        cli("eval", "run", "device=mps", "episodes=1")
    assert info("run")["resolved"]["training"] == "mps:0"
    cli("resume", "run", "steps=96", "device=cpu")
    assert info("run")["step"] == 96


def test_an_env_on_the_gpu_resumes_exactly_there_and_starts_new_episodes_on_the_cpu(cli):
    words = *small(*CASES["an env on the GPU"]), *RUN, "device=cuda", "device.precision=bf16"
    words = *words, "algo.warmup_steps=24", "steps=40"
    with simulated():
        cli(*words, "dir=unbroken")
        rltrain.train(*words, "dir=run", callback=lambda _: False)
        shutil.copytree("run", "moved")
        cli("resume", "run")
    assert_same_run("run", "unbroken")
    assert "not exactly" in cli("resume", "moved", "device=cpu").err
