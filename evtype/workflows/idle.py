"""Settings that would do nothing, given the others."""

from collections.abc import Iterable
from pathlib import Path

from evtype.errors import EvtypeError
from evtype.settings import flatten, read_toml
from evtype.workflows.config import AnyConfig, RunConfig
from evtype.workflows.configure import configure
from evtype.worlds import Family


def idle_settings(config: AnyConfig) -> dict[str, str]:
    """Each idle setting or section, and what it would need."""
    rules: list[tuple[str, object, str]] = [
        ("training.momentum", config.training.optimizer == "muon", "the optimizer muon")
    ]
    if isinstance(config, RunConfig):
        mix, evidence, is_gpt = config.mix, config.evidence, config.model.kind == "gpt"
        passive, probes = mix.most_counts(evidence)
        continuous, varies = mix.binary < 1, bool(mix.vary_until)
        rules += [
            ("evidence.shuffle", passive and probes, "both kinds of record"),
            ("evidence.alpha mix.teacher mix.foreign", continuous, "mix.binary below 1"),
            ("mix.shuffled", passive and probes, "both kinds of record"),
            ("mix.shuffled", not evidence.shuffle, "evidence.shuffle = false"),
            ("mix.pair_queries", mix.pair, "mix.pair above 0"),
            ("mix.passive mix.probes", varies, "mix.vary_until above 0"),
            ("mix.vary_until", mix.passive or mix.probes, "mix.passive or mix.probes"),
            ("mix.foreign mix.binary_foreign", passive, "passive records"),
            ("mix.foreign mix.binary_foreign", config.training.batch > 1, "a batch of 2 or more"),
            ("mix.scrambled", passive > 1, "two passive records or more"),
            ("mix.binary_foreign mix.binary_worlds", mix.binary, "mix.binary above 0"),
            ("prompt.order prompt.digits", is_gpt, "a GPT"),
        ]
        for name in ("worlds", "test_worlds"):
            if isinstance(family := getattr(config, name), Family):
                kinds = {kind for kind, share in family.kind.items() if share}
                rules += [
                    (f"{name}.attachments", "scale_free" in family.graphs, "scale_free graphs"),
                    (
                        f"{name}.edge_probability",
                        "erdos_renyi" in family.graphs,
                        "erdos_renyi graphs",
                    ),
                    (f"{name}.rho", kinds != {"unconfounded"}, "a confounded kind of world"),
                ]
    else:
        rules += [("tasks.reach", bool(config.tasks.anywhere), "tasks.anywhere above 0")]
    return {name: need for names, is_met, need in rules if not is_met for name in names.split()}


def refuse_idle(
    configs: Iterable[AnyConfig], preset: str | None, config_file: str | Path | None
) -> None:
    """Refuse a change from the preset that does nothing in any of the runs that have it."""
    named = read_toml(config_file).get("preset") if config_file else None
    usual = flatten(configure(preset or named).model_dump(mode="json"))
    needs: dict[str, list[str | None]] = {}
    for config in configs:
        idle = idle_settings(config)
        for name, value in flatten(config.model_dump(mode="json")).items():
            if value != usual.get(name, value):
                need = idle.get(name) or idle.get(name.rpartition(".")[0])
                needs.setdefault(name, []).append(need)
    for name, each in needs.items():
        if all(each):
            raise EvtypeError(
                f"{name} would do nothing without {each[0]}; see to that, or leave it out."
            )
