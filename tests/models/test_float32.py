"""The float32 kernels have backward passes of their own, so transformers' autograd checks them."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from evtype.experiment.configure import configure
from evtype.models.batches import merged
from evtype.models.llama import save_llama

CPU = torch.device("cpu")
CASES = {
    "default": {},
    "one layer": {"model.layers": 1},
    "two causes": {"prompt.order": "published", "samples.causes": 2, "samples.every_outcome": True},
    "two digits": {"prompt.digits": 2, "prompt.resolution": 0.1, "model.heads": 2},
    # With one context, equal queries merge whole, and there are more answers than positions.
    "equal queries": {"training.batch": 1, "samples.queries": 90, "evidence.type": "none"},
}


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_every_gradient_equal_those_of_transformers(case, tmp_path):
    config = configure(
        settings={"training.precision": "float32", "training.batch": 3} | CASES[case]
    )
    model, batch = config.new_model(), config.batches()(0)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.2)
    save_llama(model, tmp_path / "before")
    stock = AutoModelForCausalLM.from_pretrained(tmp_path / "before")
    logits = stock(
        torch.tensor(batch.tokens),
        attention_mask=torch.tensor(batch.tree.sees).float().log()[None, None],
        position_ids=torch.tensor(batch.tree.depth)[None],
    ).logits[:, batch.tree.answer_positions]
    expected = -(torch.tensor(batch.labels) * logits.log_softmax(-1)).sum(-1).mean()
    expected.backward()

    loss = config.loss(CPU, compiled=False)(model, batch)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    # Saved as if they were weights, our gradients get transformers' names.
    for parameter in model.parameters():
        parameter.data = parameter.grad
    save_llama(model, tmp_path / "gradients")
    ours = AutoModelForCausalLM.from_pretrained(tmp_path / "gradients").state_dict()
    for name, parameter in stock.named_parameters():
        if not name.endswith(("norm.weight", "o_proj.bias")):  # These are fixed in our model.
            torch.testing.assert_close(ours[name], parameter.grad, atol=2e-5, rtol=1e-3, msg=name)


def test_merging_drops_the_repeated_tokens_and_keeps_every_prompt():
    def prompts(batch):
        return [batch.tokens[:, batch.tree.sees[at]] for at in batch.tree.answer_positions]

    batch = configure().batches()(0)
    # All eight queries begin with <ask> and the cause.
    assert merged(batch).tokens.shape[1] == batch.tokens.shape[1] - 7 * 2
    np.testing.assert_array_equal(prompts(merged(batch)), prompts(batch))


@pytest.mark.parametrize(("precision", "expected"), [("float32", False), ("bfloat16", True)])
def test_a_long_run_is_compiled_only_where_that_is_faster(precision, expected, monkeypatch):
    monkeypatch.setattr("evtype.experiment.gpt_run.can_compile", lambda _: True)
    config = configure(settings={"training.precision": precision, "training.steps": 10**6})
    assert config.should_compile(CPU) is expected
    assert not configure(settings={"training.precision": precision}).should_compile(CPU)
