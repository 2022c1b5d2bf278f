"""What the benchmarks share: fair timing, and saving."""

import statistics
import time

import pandas as pd
import torch

from evtype.results import write_table
from evtype.training.machine import pick_dtype
from experiments import RESULTS


def race(contenders, rounds=3):
    """Median seconds of each function. They take turns, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def precisions(device):
    """Emulated bfloat16 is many times slower than float32, so nobody would train in it."""
    native = pick_dtype("auto", torch.device(device)) == torch.bfloat16
    return ["float32", "bfloat16"] if native else ["float32"]


def table_for(name):
    """Timings on a processor with AVX2 and no more are kept beside the others."""
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return RESULTS / f"{name}{'_avx2' * is_avx2}.csv"


def save(rows, path, device="cpu"):
    on_gpu = torch.device(device).type == "cuda"
    name = torch.cuda.get_device_name() if on_gpu else torch.cpu.get_capabilities()["cpu_name"]
    about = {"threads": torch.get_num_threads(), "hardware": name, "torch": torch.__version__}
    table = pd.DataFrame([row | about | row for row in rows])
    write_table(table, path, digits=4)
    print(table.to_string(index=False))
