import os

import pytest
import torch
from hypothesis import settings

import evtype
from tests.helpers import TINY

# Test files run side by side, a core each; the processes that they start inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    return evtype.train(tmp_path_factory.mktemp("runs") / "tiny", steps=12, settings=TINY)
