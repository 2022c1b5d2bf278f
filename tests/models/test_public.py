import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

import evtype
from evtype.evidence import under
from evtype.experiment.readers import is_public
from evtype.formats.wording import Wording
from evtype.models import hub
from experiments import public_models
from tests.helpers import cli
from tests.stand_ins import CASE, SHAPES, tiny_model


@pytest.mark.parametrize("kind", SHAPES)
def test_answers_equal_a_naive_loop_over_candidates(kind, tmp_path):
    reader = evtype.public_reader(tiny_model(tmp_path, kind), "prose")
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    totals = []
    for text in reader.wording.completions(CASE.evidence[1:], CASE.queries[1:])[3]:
        ids = reader.tokenizer(text, return_tensors="pt")["input_ids"]
        with torch.no_grad():
            totals.append(
                model(ids).logits[0, :-1].double().log_softmax(-1).gather(1, ids[:, 1:].T)
            )
    expected = torch.stack([t.sum() for t in totals]).softmax(0).numpy() @ np.arange(-9, 10) / 2
    assert reader(CASE.evidence, CASE.queries).value[1, 3] == pytest.approx(expected, abs=1e-3)
    with torch.inference_mode():
        method = reader._method(reader.encode(CASE.evidence, CASE.queries))
    assert method == (reader.apart if kind == "bloom" else reader.shared)


@pytest.mark.parametrize("kind", SHAPES)
def test_a_model_too_large_for_float32_keeps_its_saved_type(kind, tmp_path, monkeypatch):
    saved = tiny_model(tmp_path, kind)
    AutoModelForCausalLM.from_pretrained(saved).bfloat16().save_pretrained(saved)
    wide = evtype.public_reader(saved, device="cpu")
    monkeypatch.setattr(
        hub.psutil, "virtual_memory", lambda: SimpleNamespace(total=3 * wide.model.num_parameters())
    )
    narrow = evtype.public_reader(saved, device="cpu")
    assert (wide.model.dtype, narrow.model.dtype) == (torch.float32, torch.bfloat16)
    case = CASE.evidence[:1], CASE.queries[:1]
    assert narrow(*case).value == pytest.approx(wide(*case).value, abs=0.1)
    with torch.inference_mode():
        method = narrow._method(narrow.encode(*case))
    assert method == (narrow.apart if kind == "bloom" else narrow.shared)


@pytest.mark.parametrize("is_native", [True, False])
def test_a_gpu_keeps_the_saved_type_if_it_has_it(is_native, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: is_native)
    saved = [torch.float32, torch.float16, torch.bfloat16]
    used = [hub.working_dtype(dtype, 10**9, torch.device("cuda:0")) for dtype in saved]
    assert used == [*saved[:2], torch.bfloat16 if is_native else torch.float32]


@pytest.mark.parametrize(("wording", "label"), [("table", "experiment:"), ("prose", "to set")])
def test_the_text_says_which_rows_were_experiments(wording, label):
    def text(condition):
        return Wording(name=wording).completions(under(condition, CASE.evidence), CASE.queries)[0][
            0
        ]

    assert [text(c).count(label) for c in ("as_trained", "swap_tags")] == [3, 5]
    cause, outcome = ("ABCDE"[column[0]] for column in (CASE.evidence.cause, CASE.evidence.outcome))
    assert f"{cause} = -2" in text("erase_obs").splitlines()[-1]
    assert text("erase_obs").endswith(f"{outcome} = -9,")


def test_erase_on_the_command_line_and_the_experiment(tmp_path):
    model = tiny_model(tmp_path / "tiny")
    result = cli("erase", model, "--n-worlds=1", "--n-rep=1", "--out", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    assert "tiny,swap_tags,0," in (tmp_path / "out.csv").read_text()
    public_models.run([model], tmp_path, n_worlds=2, n_rep=1)
    assert "tiny,prose,erase_obs,as_trained,hit" in (tmp_path / "public_paired.csv").read_text()


def test_what_cannot_be_used_is_refused(tmp_path):
    def refusal(model):
        with pytest.raises(evtype.EvtypeError) as caught:
            evtype.score(model, n_worlds=1, n_rep=1)
        return str(caught.value)

    assert "context holds 32" in refusal(tiny_model(tmp_path / "short", n_positions=32))
    assert "could be downloaded" in refusal("no-such-team/no-such-model")
    headless = tiny_model(tmp_path / "headless", "llama", AutoModel)
    assert "not a whole causal language model" in refusal(headless)
    (headless / "model.safetensors").rename(headless / "pytorch_model.bin")
    assert "opens no pickled" in refusal(headless)

    custom = tiny_model(tmp_path / "custom")
    (custom / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (custom / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "never runs" in refusal(custom) and not (tmp_path / "ran").exists()


def test_a_mistyped_run_is_not_looked_up_on_the_hub(tmp_path, monkeypatch, tiny_run):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    ours = ["runs/mine", "obs_prob", "./mine", "a/b/c", "cured", tiny_run, tiny_run.path / "model"]
    assert not any(map(is_public, [*ours, "paper_cured", "probe-seed1"]))
    assert is_public("gpt2") and is_public("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("wording", ["table", "prose"])
def test_row_sets_choose_a_public_models_tokens_by_meaning(wording, tmp_path):
    model = tiny_model(tmp_path)
    prompts, tokenizer = (
        evtype.prompts(model, wording=wording, n_rep=2),
        evtype.public_reader(model).tokenizer,
    )
    (batch,) = evtype.battery_for(model, n_rep=2).batches([0])
    outcomes = np.rint(2 * batch.evidence.column(batch.evidence.outcome)).astype(int)
    for prompt in (0, 9):
        chosen = prompts.tokens[prompt, prompts.mask("obs.outcome.numbers")[prompt]]
        assert re.sub("[ Ġ]", "", tokenizer.decode(chosen)) == "".join(
            map(str, outcomes[prompt // 5, :4])
        )
        assert (
            tokenizer.decode(prompts.tokens[prompt, prompts.rows("last")[prompt]]).strip(" Ġ")
            == "="
        )
