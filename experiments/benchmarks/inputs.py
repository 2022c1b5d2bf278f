"""Generated files for the commands to read."""

import json
import shutil

import numpy as np
import pandas as pd

from evtype import pretrained


def cladder_entries(n=8):
    """Confounded models in CLadder's schema, with their ATE from the back-door formula."""
    rng, entries = np.random.default_rng(0), []
    for _ in range(n):
        z, x, y = (rng.uniform(0.1, 0.9, shape) for shape in (1, 2, (2, 2)))
        ate = (1 - z[0]) * (y[0, 1] - y[0, 0]) + z[0] * (y[1, 1] - y[1, 0])
        entries.append(
            {
                "graph_id": "confounding",
                "structure": "V1->X,V1->Y,X->Y",
                "params": {
                    "p(V1)": z.tolist(),
                    "p(X | V1)": x.tolist(),
                    "p(Y | V1, X)": y.tolist(),
                },
                "groundtruth": {"ATE(Y | X)": ate},
            }
        )
    return entries


def write_inputs(folder, n):
    rng, rows = np.random.default_rng(n), 2000 * n
    x = pd.DataFrame(rng.lognormal(size=(rows, 12)).round(2)).add_prefix("x")
    arm = rng.random(rows) < 0.2 + 0.5 * (x["x0"] > 1)
    table = x.assign(
        x5=x["x5"].mask(rng.random(rows) < 0.05),
        town=rng.choice(list("ABCDE"), rows),
        trial=rng.integers(2, size=rows),
        arm=np.where(arm, "yes", "no"),
        score=np.log1p(x["x0"]) + arm * np.sqrt(x["x1"]) + rng.normal(size=rows),
    )
    table.to_csv(folder / f"table-{n}.csv", sep=";", decimal=",", index=False)
    (folder / f"models-{n}.json").write_text(json.dumps(cladder_entries(30 * n)))
    (folder / "knowledge.txt").write_text("no confounding beyond these covariates")
    (folder / f"model-{n}.toml").write_text(declared_chain(6 * n))
    # A run with a long file of metrics, as `watch.every = 1` would leave.
    run = shutil.copytree(pretrained("obs_probe"), folder / f"watched-{n}")
    metrics = pd.read_csv(run / "metrics.csv")
    longer = metrics.iloc[np.arange(rows) * len(metrics) // rows].assign(step=range(rows))
    longer.to_csv(run / "metrics.csv", index=False)


def declared_chain(n):
    """Each variable follows the two before it. All but the last six are hidden."""
    lines = [f'cause = "v{n - 2}"', f'outcome = "v{n - 1}"']
    lines += [f"hidden = {[f'v{i}' for i in range(n - 6)]}", "[equations]"]
    lines += ['v0 = "noise"', 'v1 = "v0 + noise"']
    lines += [f'v{i} = "tanh(v{i - 1}) - 0.5*v{i - 2} + noise"' for i in range(2, n)]
    return "\n".join(lines)
