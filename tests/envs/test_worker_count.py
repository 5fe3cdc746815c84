"""`env.workers=auto`. The choice is tested on given timings, since real ones vary."""

import pytest

from rltrain.envs.checks import worker_count
from rltrain.envs.checks.traits import EnvTraits
from rltrain.envs.checks.worker_count import Helpers, Pace, Workload, choose, helpers_for
from tests.helpers import compose, faulty

ROUNDS, STEPS = Workload(10**6, 256, overlaps=False), Workload(10**6, 1, overlaps=False)
OVERLAP = Workload(10**6, 256, overlaps=True)
CHEAP, SLOW, WAITING = Pace(20e-6, 1, False), Pace(2e-3, 1, False), Pace(2e-3, 0.02, False)
SLEEPY = faulty("Drift"), "env.kwargs.seconds=0.002"


@pytest.mark.parametrize(
    ("pace", "work", "cores", "expected"),
    [
        (CHEAP, ROUNDS, 4, Helpers(3, with_trainer=True)),
        (CHEAP, Workload(20_000, 256, overlaps=False), 4, Helpers()),  # over before they pay
        (CHEAP, STEPS, 4, Helpers()),  # a meeting at each step costs more than the envs
        (Pace(20e-6, 1, shows_images=True), ROUNDS, 4, Helpers()),  # so it does with a CNN
        (SLOW, STEPS, 4, Helpers(3, with_trainer=True)),
        (SLOW, ROUNDS, 64, Helpers(7, with_trainer=True)),
        (SLOW, ROUNDS, 1, Helpers()),
        (CHEAP, OVERLAP, 2, Helpers(1)),
        (WAITING, ROUNDS, 1, Helpers(8)),
        (Pace(2e-3, 0.25, False), ROUNDS, 1, Helpers(4)),
    ],
)
def test_workers_are_started_where_they_pay(pace, work, cores, expected):
    assert choose(pace, work, 8, cores) == expected


def test_workers_that_wait_take_at_most_half_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(worker_count, "free_memory", lambda: 2**30)
    assert choose(WAITING, ROUNDS, 64, 2) == Helpers(3)


def test_an_env_that_sleeps_gets_more_workers_than_cores_even_in_a_short_run():
    env, short = compose(*SLEEPY).run.env, Workload(4096, 256, overlaps=False)
    assert helpers_for(env, short, EnvTraits(seconds_per_step=0.002), cores=1).workers > 1
    assert helpers_for(env, short, EnvTraits(), cores=1) == Helpers()


@pytest.mark.parametrize(
    "words",
    [
        [faulty("Unseeded"), SLEEPY[1]],
        [*SLEEPY, "env.replay_actions=false"],
        ["env=TorchPendulum"],
    ],
)
def test_no_workers_where_they_could_change_the_result_or_cannot_be_tried(words):
    assert helpers_for(compose(*words).run.env, ROUNDS, EnvTraits(), cores=3) == Helpers()
