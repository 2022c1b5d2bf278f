"""The hardware at hand: device, precision, compiler, and this process's place under torchrun."""

import gc
import importlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
import torch.distributed as dist

from evtype.errors import EvtypeError


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is the first GPU that works, or else the CPU."""
    keep_freed_memory()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name in ("auto", "cuda") and "LOCAL_RANK" in os.environ:
        # torchrun's processes must all use GPUs, or none.
        own = f"cuda:{os.environ['LOCAL_RANK']}"
        works = own in gpus and not _fault(own)
        name = own if works or name == "cuda" or any(working_gpus()) else "cpu"
    elif name == "auto":
        name = next(working_gpus(), "cpu")
    elif name == "cuda":
        name = next((gpu for gpu in gpus if not _fault(gpu)), "cuda:0")
    if name not in ("cpu", *gpus):
        present = ", ".join(["auto", "cpu", *gpus])
        raise EvtypeError(f"There is no device {name!r} that evtype can use; choose {present}.")
    if name != "cpu" and (fault := _fault(name)):
        raise EvtypeError(f"{fault} Choose the device cpu, or install a torch that suits the GPU.")
    return torch.device(name)


def working_gpus() -> Iterator[str]:
    for gpu in (f"cuda:{index}" for index in range(torch.cuda.device_count())):
        if fault := _fault(gpu):
            warnings.warn(f"{fault} It is not used.", stacklevel=1)
        else:
            yield gpu


def _fault(gpu: str) -> str | None:
    """torch also counts a card, or a driver, that is too old for its kernels."""
    try:
        ones = torch.ones(8, 8, device=gpu)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch cannot compute on {gpu} ({cause})."
    return None


def keep_freed_memory() -> None:
    # glibc hands large blocks back to the system until it has seen a larger one freed. Freeing
    # one now stops each step from faulting the same pages in again, a tenth of its time.
    torch.empty(30 * 2**20, dtype=torch.uint8)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware multiplies it natively."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        abilities = torch.cpu.get_capabilities()
        native = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
        # ONEDNN_MAX_CPU_ISA may hold the library below what the processor can do.
        native = native and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules draw from the global generator; forking it leaves the caller's untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except RuntimeError:  # No compiler, no Python headers or no Triton.
        return False
    return True


@dataclass(frozen=True)
class Team:
    """The processes that train one run. Only the leader writes files."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, values: torch.Tensor) -> list[float]:
        if self.size > 1:
            dist.all_reduce(values)
        return values.tolist()

    def ask_leader(self, question: Callable[[], object]) -> bool:
        """Only the leader works out the answer. If it refuses, all stop with a message."""
        answer = refused = False
        try:
            answer = self.leads and bool(question())
        except EvtypeError:
            refused = True
            raise
        finally:
            flags = torch.tensor([answer, refused], dtype=torch.float32, device=self.device)
            answer, refused = map(bool, self.total(flags))
        if refused:
            raise EvtypeError(f"Process {self.rank} stops too; see the message of process 0.")
        return answer


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    # Training imports this module. Its default arguments would hold a group made before, for good.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, dist.get_rank(), dist.get_world_size())
    finally:
        # A discarded DistributedDataParallel keeps the group's threads alive until it is collected,
        # and they abort the process if they outlive the interpreter.
        gc.collect()
        dist.destroy_process_group()
