from rltrain.sweeps.job import Job, Machine


def shares(machine, slots, training="auto"):
    job = Job("job", {"device": {"training": training, "inference": "auto"}})
    return [tuple(machine.share(job, slot, slots).values()) for slot in range(slots)]


def test_jobs_get_equal_cores_and_the_gpus_in_turn(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert shares(Machine(cores=8, gpus=2), 3) == [("2", "0"), ("2", "1"), ("2", "0")]
    assert shares(Machine(cores=1, gpus=0), 2) == [("1",), ("1",)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert shares(Machine(cores=8, gpus=2), 2) == [("4", "3"), ("4", "5")]


def test_a_job_that_names_its_gpu_sees_them_all():
    assert shares(Machine(cores=8, gpus=2), 2, training="cuda:1") == [("4",), ("4",)]
