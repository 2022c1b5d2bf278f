"""Does suppression grow with the strength of the passive correlation?"""

from evtype import stats
from evtype.scoring.inference import estimate_rows
from experiments.lab import by_condition, labelled, main


def run(lab):
    lab.train(["obs_probe"])
    mixed, erased = by_condition(lab.score("obs_probe", ["as_trained", "erase_obs"])).values()
    lost = erased["ratio_true"].to_numpy() - mixed["ratio_true"].to_numpy()
    found = {"spearman": stats.spearman(mixed["corr"].abs(), lost)}
    lab.save("suppression", labelled(estimate_rows(found, len(lost)), run="obs_probe"))


if __name__ == "__main__":
    main(run)
