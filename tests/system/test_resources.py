"""A container's limits, from files laid out as the kernel does."""

from pathlib import Path

import joblib
import psutil
import pytest

from rltrain.runtime.ranks import available_cores
from rltrain.system import resources


@pytest.fixture
def cgroups(monkeypatch):
    monkeypatch.setattr(resources, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(resources, "_ALL_CGROUPS", Path("all"))

    def write(own, files):
        Path("own").write_text(own)
        for name, text in files.items():
            Path("all", name).parent.mkdir(parents=True, exist_ok=True)
            Path("all", name).write_text(f"{text}\n")

    return write


def test_memory_in_use_counts_but_the_page_cache_does_not(cgroups):
    stat = "anon 500\nfile 250\nshmem 50\nactive_file 120\ninactive_file 80"
    cgroups("0::/\n", {"memory.max": 1000, "memory.current": 750, "memory.stat": stat})
    assert resources.free_memory() == 450


def test_the_tightest_of_nested_cgroups_counts(cgroups):
    files = {"job/step/memory.max": "max", "job/memory.max": 1000, "job/memory.current": 900}
    cgroups("0::/job/step\n", files | {"memory.max": 500, "memory.current": 0})
    assert resources.free_memory() == 100


def test_cgroups_of_version_1(cgroups):
    files = {
        "memory/job/memory.limit_in_bytes": 1000,
        "memory/job/memory.usage_in_bytes": 700,
        "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
    }
    cgroups("4:memory:/job\n1:cpu,cpuacct:/job\n0::/\n", files)
    assert resources.free_memory() == 400


@pytest.mark.parametrize(
    ("allowed", "share", "cores"), [(16, "", 8), (3, "", 3), (3, "2", 2), (3, "6", 3)]
)
def test_a_quota_and_a_sweeps_share_limit_the_physical_cores(monkeypatch, allowed, share, cores):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16 if logical else 8)
    monkeypatch.setattr(joblib, "cpu_count", lambda: allowed)
    monkeypatch.setenv("RLTRAIN_CORES", share)
    assert available_cores() == cores
