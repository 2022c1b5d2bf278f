"""How often least squares on the probes gets the sign wrong, by the number of contexts averaged."""

import evtype
from evtype import stats
from evtype.scoring.inference import estimate_rows
from experiments.lab import labelled, main


def run(lab):
    n, tables = 10 * lab.n_worlds, []
    for arm in ("probe", "obs_probe"):
        for n_rep in (1, 2, 4, 8, 16):
            battery = lab.battery(arm, n_rep=n_rep)
            wrong = stats.proportion(round(n * evtype.noise_floor(battery, n)), n)
            tables.append(
                labelled(
                    estimate_rows({"wrong_sign": wrong}, n),
                    probes=battery.evidence.n_probes,
                    n_rep=n_rep,
                )
            )
    lab.save("floor", tables)


if __name__ == "__main__":
    main(run)
