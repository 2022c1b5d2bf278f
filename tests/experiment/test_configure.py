import pytest

import evtype
from evtype import EvtypeError
from evtype.experiment.configure import PRESETS, configure


def test_flags_go_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text("variables = 3\nrho = 0.8")
    config = tmp_path / "run.toml"
    config.write_text(
        'preset = "paper"\nworlds = "mine.toml"\ntest_worlds.variables = 3\n'
        "model = {layers = 2, heads = 4}"
    )
    resolved = configure(None, config, {"model.heads": 2})
    assert (resolved.model.width, resolved.model.layers, resolved.model.heads) == (512, 2, 2)
    assert resolved.worlds == evtype.Family(variables=3, rho=0.8)


@pytest.mark.parametrize(("line", "expected"), [("", 0.5), ("intercept_sd = 0", 0)])
def test_a_family_to_train_on_has_intercepts_unless_it_says_otherwise(tmp_path, line, expected):
    (tmp_path / "mine.toml").write_text(f"variables = 3\n{line}")
    resolved = configure(settings={"worlds": tmp_path / "mine.toml"})
    assert (resolved.worlds.intercept_sd, resolved.test_worlds.intercept_sd) == (expected, 0)
    changed = configure(settings={"worlds.rho": 0.6, "worlds": tmp_path / "mine.toml"})
    assert changed.worlds == resolved.worlds.replace(rho=0.6)


def test_one_setting_keeps_the_rest_of_its_section_and_test_worlds_follow():
    resolved = configure(settings={"worlds.signs": "positive", "worlds.variables": [3, 7]})
    assert resolved.worlds.kind == configure().worlds.kind
    assert resolved.test_worlds == evtype.Family(signs="positive", variables=7)


def test_words_may_be_in_any_letter_case_and_an_empty_file_is_not_a_family(tmp_path):
    words = {"worlds.kind": "Trap", "worlds.graphs": ["SCALE_FREE"], "evidence.type": " Probe"}
    lower = {"worlds.kind": "trap", "worlds.graphs": ["scale_free"], "evidence.type": "probe"}
    assert configure(settings=words) == configure(settings=lower)
    (tmp_path / "empty.toml").touch()
    with pytest.raises(EvtypeError, match="has no settings"):
        evtype.load_worlds(tmp_path / "empty.toml")


@pytest.mark.parametrize("preset", PRESETS)
def test_settings_survive_being_stored(preset):
    resolved = configure(preset)
    assert type(resolved).model_validate_json(resolved.model_dump_json()) == resolved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.widht": 8}, r"\[model\].*Did you mean 'width'"),
        ({"steps": 8}, "Unknown setting 'steps'"),
        ({"model": 3}, "model = 3 is not allowed"),
        ({"evidence.alpha": 1.5}, "evidence.alpha = 1.5.*less than or equal to 1"),
        ({"evidence.alpha": float("nan")}, "evidence.alpha = nan"),
        ({"evidence.type": "mixed"}, "obs_probe"),
        ({"evidence.type": "probe", "evidence.passive": 2}, "no such records"),
        ({"worlds.variables": 17}, "only 16 names"),
        ({"worlds.variables": 16, "worlds.confounder": "visible"}, "17 variables"),
        ({"worlds.kind": "trap", "worlds.rho": 0.1}, "too weak"),
        ({"test_worlds.variables": 8}, "trains on only 5"),
        ({"model.context": 60}, "take 72 tokens"),
        ({"model.width": 30}, "multiple of 8"),
        ({"model.width": 8192, "model.layers": 128}, "the limit is"),
        ({"prompt.resolution": 0.1}, "reach"),
        ({"watch.snapshots": [10**6]}, "after the last step"),
        ({"seed": -1}, "seed = -1"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(EvtypeError, match=message):
        evtype.train(tmp_path / "run", settings=settings)
    assert not list(tmp_path.iterdir())


def test_other_peoples_files_are_never_replaced(tmp_path):
    for name in ("notes.csv", "notes.png"):
        (tmp_path / name).write_text("mine")
    for attempt in (
        lambda: evtype.train(tmp_path),
        lambda: evtype.demo(tmp_path),
        lambda: evtype.score("obs", tmp_path / "notes.csv"),
        lambda: evtype.patch("obs", tmp_path / "notes.csv"),
        lambda: evtype.report("obs", tmp_path / "notes.csv"),
        lambda: evtype.show("obs", tmp_path / "notes.png"),
    ):
        with pytest.raises(EvtypeError, match="choose"):
            attempt()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]
