"""Files that another program has open. Only Windows has to wait for them."""

import threading
from pathlib import Path

import pytest
import torch

from rltrain.runtime.storage import load_tensors, save_tensors, write_text


def test_a_file_is_replaced_while_a_reader_has_it_open_for_a_moment():
    path = Path("run.json")
    path.write_text("old")
    with path.open() as reader:
        threading.Timer(0.2, reader.close).start()
        write_text(path, "new")
    assert path.read_text() == "new"


def test_a_loaded_file_can_be_replaced_while_its_tensors_live():
    path = Path("last.pt")
    save_tensors(path, "policy", {"weights": torch.zeros(3)})
    old = load_tensors(path, "policy")["weights"]
    save_tensors(path, "policy", {"weights": torch.ones(3)})
    assert (old.sum(), load_tensors(path, "policy")["weights"].sum()) == (0, 3)


def test_a_folder_in_the_way_is_an_error_at_once():
    Path("taken").mkdir()
    with pytest.raises((IsADirectoryError, PermissionError)):
        write_text(Path("taken"), "text")
