"""Combine a preset, a file and flags into the settings of a run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import EvidenceConfig
from evtype.experiment.gpt_run import GPTRunConfig
from evtype.experiment.lab_run import TRAINING_WORLDS
from evtype.formats.format import IDLE_ORDER
from evtype.runs.folder import MANIFEST, read_manifest
from evtype.settings import Settings, flatten, nest, read_toml
from evtype.training.kinds import RunConfig, config_class, model_kind
from evtype.worlds import Family, is_declared, load_worlds

WORLD_KEYS = ("worlds", "test_worlds")
PRESET_FOLDER = Path(__file__).parent.parent / "presets"
PRESETS = sorted(path.stem for path in PRESET_FOLDER.glob("*.toml"))


def configure(
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> RunConfig:
    """`settings`, with dotted keys, go over the file `config`, which goes over the preset."""
    from_file = {} if config is None else _load_worlds(_read(config), Path(config).parent)
    named_in_file = from_file.pop("preset", "default")
    # A file of worlds comes first, so that single settings can go over it.
    dotted = dict(settings or {})
    whole = {key: dotted.pop(key) for key in WORLD_KEYS if key in dotted}
    presets = _preset(preset or named_in_file)
    chosen = [from_file, _load_worlds(whole, Path()), nest(dotted)]
    layers = [*presets, *chosen]
    given = reduce(_lay_over, layers, {"worlds": TRAINING_WORLDS})
    # A preset may change some settings for one type of evidence.
    evidence = given.get("evidence")
    arm = evidence.get("type") if isinstance(evidence, Mapping) else getattr(evidence, "type", None)
    own = presets[-1].get("arms", {}).get(str(arm or EvidenceConfig().type).strip().lower(), {})
    layers = [*({k: v for k, v in each.items() if k != "arms"} for each in presets), own, *chosen]
    kind = config_class(given)
    resolved = kind.parse(reduce(_lay_over, layers, kind.defaults(given)))
    if "prompt.order" in dotted and dict(resolved)["prompt"].templates:
        raise EvtypeError(IDLE_ORDER)
    return resolved.buildable()


def configure_gpt(
    preset: str | None, config: str | Path | None, settings: Mapping[str, Any]
) -> GPTRunConfig:
    if not isinstance(resolved := configure(preset, config, settings), GPTRunConfig):
        raise EvtypeError("The demo patches a GPT; use `train` for another kind of network.")
    return resolved


def refuse_idle(
    configs: Iterable[RunConfig], preset: str | None, config_file: str | Path | None
) -> None:
    """Refuse a change from the preset that does nothing in any of the runs that have it."""
    named = _read(config_file).get("preset") if config_file else None
    usual = flatten(configure(preset or named).model_dump(mode="json"))
    lacks = defaultdict(list)
    for config in configs:
        idle = {n: need for names, met, need in config.needs() if not met for n in names.split()}
        for name, value in flatten(config.model_dump(mode="json")).items():
            if value != usual.get(name, value):
                lacks[name].append(idle.get(name) or idle.get(name.rpartition(".")[0]))
    for name in (name for name in lacks if all(lacks[name])):
        raise EvtypeError(
            f"{name} would do nothing without {lacks[name][0]}; see to that, or leave it out."
        )


def with_flags(settings: Mapping[str, Any] | None, **flags: Any) -> dict[str, Any]:
    names = {"evidence": "evidence.type", "alpha": "evidence.alpha", "steps": "training.steps"}
    given = {names.get(flag, flag): value for flag, value in flags.items() if value is not None}
    for name, value in flatten(settings or {}).items():
        if name in given and given.pop(name) != value:
            raise EvtypeError(f"{name} is given twice, by a flag and as a setting; give it once.")
    return {**(settings or {}), **given}


def _read(config: str | Path) -> dict[str, Any]:
    """A TOML file, or the settings that a run has stored."""
    is_stored = Path(config).name == MANIFEST and Path(config).is_file()
    return dict(read_manifest(Path(config)).settings) if is_stored else read_toml(config)


def _preset(name: str) -> list[dict[str, Any]]:
    name = name.replace("-", "_") if isinstance(name, str) else name
    require_one_of("preset", name, PRESETS)
    own = read_toml(PRESET_FOLDER / f"{name}.toml")
    return [*_preset(own.pop("preset")), own] if "preset" in own else [own]


def _load_worlds(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`worlds = "file.toml"` stands for that whole file, and `worlds = "trap"` for the kind."""
    loaded = dict(given)
    for key in WORLD_KEYS:
        if isinstance(name := given.get(key), str | Path):
            is_file = (folder / name).is_file()
            source = load_worlds(folder / name if is_file else name)
            loaded[key] = source if is_file else {"kind": name}
    return loaded


def _lay_over(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Sections merge setting by setting. Another kind of model replaces its section whole."""
    merged = {**base, **top}
    for key, section in top.items():
        under = base.get(key)
        if isinstance(section, Mapping) and isinstance(under, Mapping | Settings):
            is_other = key == "model" and model_kind(section) not in (
                None,
                model_kind(under) or "gpt",
            )
            replaces = is_declared(section) or is_other
            merged[key] = section if replaces else {**dict(under), **section}
        elif key == "worlds" and isinstance(section, Family):
            merged[key] = _with_intercepts(section, dict(under or {}))
    return merged


def _with_intercepts(family: Family, under: dict[str, Any]) -> Family:
    """Without them a small model never starts to learn, so silence keeps the preset's."""
    if "intercept_sd" in family.model_fields_set:
        return family
    return family.replace(intercept_sd=under.get("intercept_sd", 0))
