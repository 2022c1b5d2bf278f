"""Files of pairs, and the tokenizers that read their text."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evtype
from evtype import EvtypeError
from evtype.models.text import HubTokenizer, SymbolTokenizer
from evtype.patching.pair_file import read_pairs
from tests.patching.stock import letter_tokenizer

texts = st.text(st.sampled_from(' ,;\t"\n=0NAé中'), min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(texts, texts, texts, texts), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "My prompts\n\n"]),
)
def test_any_text_survives_a_file(tmp_path_factory, rows, separator, encoding, title):
    folder, names = tmp_path_factory.getbasetemp(), ["Clean", "CORRUPT", "answer", "foil"]
    with (folder / "p.csv").open("w", encoding=encoding, newline="") as file:
        file.write(title)
        csv.writer(file, delimiter=separator).writerows([names, *rows, [], [""] * 4])
    lines = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
    (folder / "p.jsonl").write_text("\n\n".join(lines), encoding)
    (folder / "p.json").write_text("[\n" + ",\n".join(lines) + "]", encoding)
    for name in ("p.csv", "p.jsonl", "p.json"):
        assert [*read_pairs(folder / name).itertuples(index=False, name=None)] == rows


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "clean,corrupt,answer,foil\na, b,a, c,x,y\n", "Line 2 .*6 cells"),
        ("p.csv", 'clean,corrupt\n"a,b\nc,d\n', "Line 3 .*quote"),
        ("p.csv", "clean, corrupt, answer, foil\na, b, x, y\n", "Spaces count"),
        ("p.csv", "prompt,other\na,b\n", "no header"),
        ("p.csv", "clean,corrupt,Clean\na,b,c\n", "two columns"),
        ("p.jsonl", '{"clean": "a", "corrupt": "b"}\n[1]\n', "Line 2 .*JSON object"),
        (
            "p.jsonl",
            '{"clean": "a", "corrupt": "b", "answer": [" x"]}',
            "answer of pair 0 .*not a text",
        ),
        ("p.jsonl", '{"clean": "a", "\\ud800": "b"}', "Pair 0 has a broken Unicode"),
        ("p.jsonl", '{"clean": "a", "who": "\\ud800"}', "Pair 0 has a broken Unicode"),
        ("p.pkl", "", "neither CSV nor JSON"),
    ],
)
def test_a_bad_file_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(EvtypeError, match=message):
        read_pairs(tmp_path / name)


LETTERS = HubTokenizer(letter_tokenizer("<s> $A"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.text(st.sampled_from("thane é"), min_size=1, max_size=6)] * 2)
def test_an_answer_is_scored_as_written(prompt, answer):
    ids = LETTERS.encode(prompt).ids
    following = LETTERS.following(prompt, ids, answer)
    assert LETTERS.tokenizer.decode(ids[1:] + following) == prompt + answer


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(evtype.Format().symbols)), st.sampled_from([" ", "\n ", "\t"]))
def test_a_runs_symbols_are_found_where_they_stand(symbols, space):
    tokenizer, text = SymbolTokenizer(evtype.Format().symbols), space.join(symbols)
    ids, spans, _ = tokenizer.encode(text)
    assert (
        [*map(tokenizer.token, ids)]
        == ["<bos>", *(text[a:b] for a, b in spans[1:])]
        == ["<bos>", *symbols]
    )
