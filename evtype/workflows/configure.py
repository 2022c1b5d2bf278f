"""Combine a preset, a file and flags into the settings of a run."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import EvidenceConfig
from evtype.lm.config import ModelConfig
from evtype.settings import Settings, flatten, nest, read_toml
from evtype.workflows.config import (
    TRAINING_WORLDS,
    AnyConfig,
    GraphRunConfig,
    RunConfig,
    model_kind,
)
from evtype.worlds import Family, Source, is_declared, load_worlds

PRESETS = (
    "default",
    "cured",
    "mid",
    "paper",
    "large",
    "numeric",
    "partial_graph",
    "partial_graph_paper",
)
WORLD_KEYS = ("worlds", "test_worlds")
PRESET_FOLDER = Path(__file__).parent.parent / "presets"
# By default, contexts with one kind of record get fewer steps, since they are learned sooner.
SHORT_RUNS = {"none": 1200, "obs": 1200, "probe": 1200}


class _Basis(Settings):
    """The two sections that other defaults depend on."""

    worlds: Source
    evidence: EvidenceConfig = EvidenceConfig()


def configure(
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> AnyConfig:
    """`settings`, with dotted keys, go over the file `config`, which goes over the preset."""
    from_file = {} if config is None else _load_worlds(read_toml(config), Path(config).parent)
    named_in_file = from_file.pop("preset", "default")
    # A file of worlds comes first, so that single settings can go over it.
    dotted = dict(settings or {})
    whole = {key: dotted.pop(key) for key in WORLD_KEYS if key in dotted}
    layers = [
        *_preset(preset or named_in_file),
        from_file,
        _load_worlds(whole, Path()),
        nest(dotted),
    ]
    given = reduce(_lay_over, layers, {"worlds": TRAINING_WORLDS})
    if model_kind(given.get("model")) == "partial_graph":
        return GraphRunConfig.parse(reduce(_lay_over, layers, dict(GraphRunConfig())))
    basis = _Basis.parse({key: given[key] for key in _Basis.model_fields if key in given})
    defaults: dict[str, Any] = {"worlds": TRAINING_WORLDS, "test_worlds": _traps_like(basis.worlds)}
    if basis.evidence.type in SHORT_RUNS:
        defaults["training"] = {"steps": SHORT_RUNS[basis.evidence.type]}
    return RunConfig.parse(reduce(_lay_over, layers, defaults))


def configure_gpt(config: str | Path | None, settings: Mapping[str, Any]) -> RunConfig:
    resolved = configure(None, config, settings)
    if not isinstance(resolved, RunConfig) or not isinstance(resolved.model, ModelConfig):
        raise EvtypeError("The demo patches a GPT; use `train` for another kind of network.")
    return resolved


def with_flags(settings: Mapping[str, Any] | None, **flags: Any) -> dict[str, Any]:
    names = {"evidence": "evidence.type", "alpha": "evidence.alpha", "steps": "training.steps"}
    given = {names.get(flag, flag): value for flag, value in flags.items() if value is not None}
    for name, value in flatten(settings or {}).items():
        if name in given and given.pop(name) != value:
            raise EvtypeError(f"{name} is given twice, by a flag and as a setting; give it once.")
    return {**(settings or {}), **given}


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


def _traps_like(worlds: Source) -> Source:
    """The default test worlds: the largest training worlds, as strong traps with no intercepts."""
    if not isinstance(worlds, Family):
        return worlds
    return worlds.replace(kind="trap", rho=0.9, variables=max(worlds.variables), intercept_sd=0)
