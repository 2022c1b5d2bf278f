import pytest
import torch
from safetensors.torch import save_file

from evtype import EvtypeError
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint

TENSORS = {"weight": torch.arange(6.0).reshape(2, 3), "count": torch.tensor(4.0)}


@pytest.fixture
def saved(tmp_path):
    save_checkpoint(tmp_path / "state", TENSORS, {"step": 7})
    return tmp_path / "state"


def test_a_checkpoint_comes_back_whole(saved):
    tensors, notes = load_checkpoint(saved)
    torch.testing.assert_close(tensors, TENSORS)
    assert notes == {"step": 7}


def test_one_tensor_may_have_two_names(tmp_path):
    twice = dict.fromkeys("ab", TENSORS["weight"])
    save_checkpoint(tmp_path / "state", twice, {})
    torch.testing.assert_close(load_checkpoint(tmp_path / "state")[0], twice)


@pytest.mark.parametrize(
    "harm",
    [
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:-3],
        lambda data: data.replace(b": 7", b": 8"),
        lambda data: b"",
    ],
    ids=["a flipped bit", "cut short", "altered notes", "empty"],
)
def test_damage_is_found(saved, harm):
    saved.write_bytes(harm(saved.read_bytes()))
    with pytest.raises(EvtypeError, match="is damaged"):
        load_checkpoint(saved)


def test_a_pickle_is_never_opened(saved):
    torch.save(TENSORS, saved)
    with pytest.raises(EvtypeError, match="is damaged"):
        load_checkpoint(saved)


def test_a_later_format_asks_for_an_upgrade(saved):
    save_file(TENSORS, saved, {"format": "2"})
    with pytest.raises(EvtypeError, match="upgrade evtype"):
        load_checkpoint(saved)
