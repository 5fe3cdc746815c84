from pathlib import Path

import pytest
import torch

from rltrain.runtime.storage import DamagedFile, load_tensors, replacing, save_tensors


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = Path("file")
    path.write_bytes(b"old")

    def write_half():
        with replacing(path) as file:
            file.write(b"ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_half()
    assert [(p.name, p.read_bytes()) for p in Path().iterdir()] == [("file", b"old")]


def test_one_flipped_bit_in_a_tensor_is_noticed():
    path = Path("last.pt")
    save_tensors(path, "policy", {"weights": torch.ones(10_000)})
    assert load_tensors(path, "policy")["weights"].sum() == 10_000
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(DamagedFile):
        load_tensors(path, "policy")
