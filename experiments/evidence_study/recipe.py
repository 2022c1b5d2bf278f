"""Could our own recipe have made the effect? Flip each part of it, and vary the share of traps."""

from experiments.lab import contrasts, main


def run(lab):
    names = [name for name in lab.configs if name.startswith(("recipe", "traps"))]
    lab.train(["obs_probe", *names])
    # The least-squares readers see the same records as in the arms' table.
    lab.save("recipe", [lab.panel(name).query("arm in ['model', 'numeric']") for name in names])
    scores = {name: lab.score(name) for name in ["obs_probe", *names]}
    twins = [name for name in names if f"numeric-{name}" in lab.configs]
    scores |= {f"numeric-{name}": lab.score(f"numeric-{name}") for name in twins}
    pairs = [(name, "obs_probe") for name in names] + [(f"numeric-{name}", name) for name in twins]
    lab.save("recipe_paired", contrasts(scores, pairs))


if __name__ == "__main__":
    main(run)
