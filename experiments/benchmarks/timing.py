"""What the benchmarks share: fair timing, and saving."""

import statistics
import time

import pandas as pd
import torch

from evtype.results import write_table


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


def save(rows, path, device="cpu"):
    on_gpu = torch.device(device).type == "cuda"
    name = torch.cuda.get_device_name() if on_gpu else torch.cpu.get_capabilities()["cpu_name"]
    about = {"threads": torch.get_num_threads(), "hardware": name, "torch": torch.__version__}
    table = pd.DataFrame([row | about | row for row in rows])
    write_table(table, path, digits=4)
    print(table.to_string(index=False))
