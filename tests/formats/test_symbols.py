import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from evtype import Evidence, Queries
from evtype.formats.format import Format
from evtype.formats.vocabulary import SYMBOLS, tokenizer_files
from evtype.formats.wording import explain
from evtype.models.plain import plain_prompts
from tests.helpers import ROOT

formats = st.builds(Format, resolution=st.floats(1e-4, 10), digits=st.integers(1, 8))
decode = Format().decode


def encode(text):
    return [SYMBOLS.index(symbol) for symbol in ["<bos>", *text.split()]]


@pytest.fixture(scope="module")
def stock():
    return AutoTokenizer.from_pretrained(ROOT / "tokenizer")


def test_the_committed_tokenizer_is_the_code(stock):
    assert len(stock) == len(set(SYMBOLS)) == 41
    for name, content in tokenizer_files().items():
        assert json.loads((ROOT / "tokenizer" / name).read_text()) == content


@given(st.lists(st.sampled_from([s for s in SYMBOLS if s != "<bos>"]), max_size=20))
def test_transformers_gives_the_same_ids(stock, symbols):
    text = " ".join(symbols)
    assert stock(text)["input_ids"] == encode(text)
    assert decode(encode(text)).split() == ["<bos>", *symbols]


@given(formats, st.floats(-1e6, 1e6))
def test_a_number_comes_back_rounded_or_at_the_edge(form, value):
    value = np.array(value)
    edge = (10**form.digits - 1) * form.resolution
    error = abs(form.read(form.write(value)) - value.clip(-edge, edge))
    assert error <= form.resolution * 0.5001
    assert (
        form.clipped(value) == (abs(value) > edge + form.resolution / 2)
        or error > 0.49 * form.resolution
    )


def test_each_digit_carries_the_sign():
    form = Format(resolution=0.1, digits=2)
    assert [decode(n) for n in form.write(np.array([-1.3, 0.3, -2.0, 55]))] == [
        "-1 -3",
        "0 +3",
        "-2 0",
        "+9 +9",
    ]
    assert np.isnan(form.read(np.array([encode("-1 +3")[1:], encode("+1 a")[1:]]))).all()


@pytest.mark.parametrize(
    ("order", "text"),
    [
        ("query_first", "<obs> c +1 a -2 b 0 <do> c +2 a +1 b 0 <do> b -9 c 0 a 0 <ask> c +2 a"),
        (
            "published",
            "<obs> a -2 b 0 c +1 <do> c +2 a +1 b 0 c +2 <do> b -9 a 0 b -9 c 0 <ask> c +2 a",
        ),
        ("name", "<obs> a -2 b 0 c +1 <do> c +2 a +1 b 0 <do> b -9 a 0 c 0 <ask> c +2 a"),
    ],
)
def test_prompts_follow_the_grammar(order, text):
    evidence = Evidence(
        values=np.array([[[-1, 0, 0.5], [0.5, 0, 1], [0, -7, 0]]]),
        target=np.array([[-1, 2, 1]]),
        record_id=np.array([[0, 1, 2]]),
        names=np.array([[0, 1, 2]]),
        cause=np.array([2]),
        outcome=np.array([0]),
    )
    queries = Queries(
        value=np.ones((1, 2)), outcome=np.array([[0, 1]]), seen=np.array([[False, True]])
    )
    prompts = plain_prompts(evidence, queries, Format(order=order))
    assert prompts.text(0) == text
    assert prompts.text(1).endswith("<see> c +2 b")
    lines = explain(Format(order=order), evidence, queries)
    assert " ".join(tokens for tokens, _ in lines) == prompts.text(1)
    assert [meaning for _, meaning in lines[1::2]] == [
        "set c = 1, then seen: a = 0.5, b = 0",
        "if we see c = 1, what is b?",
    ]

    def symbols(rows):
        return decode(prompts.tokens[0, prompts.mask(rows)[0]].tolist())

    assert symbols("record_1") == "<do> c +2 a +1 b 0" + " c +2" * (order == "published")
    assert symbols("obs.variable_a") == symbols("passive.outcome") == "a -2"
    assert (
        symbols("probe.cause.numbers + query.tags") == "+2 " * (order == "published") + "+2 0 <ask>"
    )
    assert symbols("others.names") == "b b b" + " b" * (order == "published")
    assert symbols("bos+last") == "<bos> a"
