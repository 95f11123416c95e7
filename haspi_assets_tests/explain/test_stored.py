"""Another tool's attributions are aligned exactly, or refused with the cause. All data is synthetic."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.encoding.word_tokens import WordTokeniser
from haspi_assets.errors import InputError
from haspi_assets.explain.alignment import MisalignedError, token_values
from haspi_assets.explain.options import NotApplicableError
from haspi_assets.explain.stored import StoredValues
from haspi_assets.study_file.loading import load_study
from haspi_assets.study_file.trust import ListedFiles, objections_to_running
from haspi_assets.tables.sources import read_table
from haspi_assets_tests.support import comments, planned, sql, write_study

TEXTS = ["Unbelievably rude, isn't it?!", "Café  NAÏVE\nstraße 🙈 a🙈b ok", "#tag ## 1.5% @@ x"]


def by_word(text, pieces, values):
    return token_values(WordTokeniser()([text])[0], pieces, values)


@pytest.mark.parametrize(
    "name", ["google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base", "google/flan-t5-small"]
)
def test_real_word_pieces_add_up_to_the_words_that_their_offsets_lie_in(name, hub_folder):
    tokeniser = load_tokeniser(hub_folder(name, weights=False))
    for text, tokens in zip(TEXTS, tokeniser(TEXTS), strict=True):
        pieces = tokeniser.backend.convert_ids_to_tokens(tokens.ids)
        values = np.random.default_rng(0).normal(size=len(pieces))
        words = tokens.word_index[tokens.content]
        expected = np.bincount(words, values[tokens.content], len(text.split()))
        np.testing.assert_allclose(by_word(text, pieces, values), expected, err_msg=str(pieces))
        own = token_values(tokens, pieces, values)[tokens.content]
        np.testing.assert_allclose(np.bincount(words, own, len(expected)), expected, err_msg=str(pieces))
        if text == TEXTS[0]:
            np.testing.assert_allclose(own, values[tokens.content])


@pytest.mark.parametrize(
    ("text", "pieces", "expected"),
    [
        ("No, don't - go!", ["no", "don", "t", "go"], [1, 6, 0, 8]),
        ("No, don't go", ["", "No", ", ", "don't go", ""], [6, 4, 4]),
        ("lower case", ["low@@", "er", "case</w>"], [3, 4]),
        ("é x", ["▁", "<0xC3>", "<0xA9>", "▁x"], [7, 8]),
        ("a <s> ##b", ["a", "<s>", "##b"], [1, 2, 4]),
        ("", ["[CLS]", "[SEP]"], [0]),
    ],
)
def test_other_ways_to_split(text, pieces, expected):
    assert by_word(text, pieces, 2.0 ** np.arange(len(pieces))).tolist() == expected


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        (["the", "is", "vile"], "have 'is' where the text goes on with 'cook is vile'"),
        (["vile", "the", "cook", "is"], "have 'vile' where"),
        (["[CLS]", "the", "co", "##ok", "was"], "have 'was' where"),
        (["the", "cook", "is", "vile", "too"], "where the text has ended"),
        (["the", "cook"], "end before 'is vile'.*`max_length`"),
        ([], "end before 'The cook"),
    ],
)
def test_words_that_do_not_spell_the_text(pieces, message):
    with pytest.raises(MisalignedError, match=message):
        by_word("The cook is vile", pieces, [1.0] * len(pieces))


def test_values_end_where_the_model_stops_reading(hub_folder):
    tokeniser = load_tokeniser(hub_folder("google/bert_uncased_L-2_H-128_A-2", weights=False), max_length=4)
    [tokens] = tokeniser(["the cook is vile"])
    assert token_values(tokens, ["the", "cook"], [1, 2]).tolist() == [0, 1, 2, 0]
    with pytest.raises(MisalignedError, match="value to 'vile', which the model does not read"):
        token_values(tokens, ["the", "cook", "is", "vile"], [1, 2, 0, 4])


DOCUMENTS = {"7": "so vile, it's 0", "8": "fine"}
ROWS = [
    {"id": 7, "words": ["so", "vile", ",", "it's", "0"], "values": [1, -2, 0.5, 3e-05, 4]},
    {"id": 8, "words": ["fine"], "values": [5]},
]
EXPECTED = [[1, -1.5, 3e-05, 4], [5]]


def read(path, labels=("y",), model=None, choices=None):
    values = StoredValues.read(path, None, read_table).of_model(model or {}, choices or {})
    scores = np.full(len(labels), 0.8)
    games = {
        doc_id: SimpleNamespace(tokens=tokens, score=scores, base_value=0 * scores, evaluations=2)
        for doc_id, tokens in zip(DOCUMENTS, WordTokeniser()(list(DOCUMENTS.values())), strict=True)
    }
    return [own.values[:, -1].tolist() for own in values.explanations(games, labels, range(len(labels)))]


def written(folder, rows):
    (path := folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_lists_in_any_table_and_a_row_a_word(tmp_path):
    table = pd.DataFrame(ROWS)
    table.rename(columns={"words": "tokens", "values": "scores"}).to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv", index=False)
    table.assign(words=table["words"].map(np.array), values=table["values"].map(np.array)).to_csv(tmp_path / "b.csv")
    long = table.explode(["words", "values"]).rename(columns={"words": "word", "values": "value"})
    long.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    long.assign(word_index=long.groupby("id").cumcount())[::-1].to_csv(tmp_path / "d.csv", index=False)
    written(tmp_path, ROWS)
    assert {path.name: read(path) for path in tmp_path.iterdir()} == dict.fromkeys(
        ["a.parquet", "a.csv", "b.csv", "c.tsv", "d.csv", "a.jsonl"], EXPECTED
    )


def each(**columns):
    return [row | columns for row in ROWS]


def test_rows_are_chosen_by_label_and_model(tmp_path):
    others = [row | {"values": [9] * len(row["words"])} for row in ROWS]
    rows = each(target="b", label="gold", arm="new", seed=1.0, score=0.81)
    for columns in [("a", "new", 1), ("b", "old", 1), ("b", "new", 2)]:
        rows += [row | dict(zip(("target", "arm", "seed"), columns, strict=True)) for row in others]
    path, choices = written(tmp_path, rows), {"arm": ["old", "new", "third"], "seed": [1, 2, 3]}
    assert read(path, ["a", "b"], {"arm": "new", "seed": 1}, choices) == EXPECTED
    with pytest.raises(NotApplicableError):
        read(path, ["b"], {"arm": "third"}, choices)
    with pytest.raises(InputError, match="no rows for the seed 3"):
        read(path, ["b"], {"arm": "new", "seed": 3}, choices)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS[:1], {}, r"no values for 1 of the 2 .* id '8'.*stored: true"),
        (ROWS + ROWS, {}, "row 1: the words of document 7 come again in row 3"),
        ([ROWS[0], ROWS[1] | {"words": ["vile"]}], {}, "row 2: the words of document 8 have 'vile' where"),
        (each(values=[1]), {}, "are 5, and have 1 values"),
        ([ROWS[0], ROWS[1] | {"values": [None]}], {}, "one finite number each"),
        ([ROWS[0], ROWS[1] | {"values": [[1, -1]]}], {}, "one finite number each"),
        (each(words="so vile"), {}, "are no list"),
        (each(attributions=[1]), {}, "columns values and attributions"),
        ([{"id": 7, "words": ["so"], "weights": [1]}], {}, "no column 'values' or"),
        (each(label="fine"), {}, "explains 'fine' for document 7, and not the label 'y'"),
        (ROWS, {"labels": ["a", "b"]}, "Add a column `label`"),
        (each(score=0.2), {}, "score 0.2, where this model gives 0.8"),
        (ROWS, {"model": {"arm": "a"}, "choices": {"arm": ["a", "b"]}}, "Add a column `arm`"),
        (each(arm="z"), {"model": {"arm": "a"}, "choices": {"arm": ["a"]}}, "the arm 'z', which this study lacks"),
    ],
)
def test_what_is_refused(rows, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, rows), **options)


def test_a_bundle_reads_only_a_table_that_it_lists(tmp_path):
    study = load_study(write_study(tmp_path, explain={"explainers": ["a.py.csv"]}))

    def objections(*names):
        return objections_to_running(study, ListedFiles(tmp_path, [tmp_path / name for name in names], [], []), {})

    assert objections("comments.csv", "a.py.csv") == []
    assert objections("comments.csv") == ["`explain.explainers` reads a file that the bundle does not list"]


WEIGHTS = {"stupid": 0.6, "cruel": 0.5, "awful": 0.45, "kind": -0.1, "helpful": -0.05, "lovely": -0.08}


@pytest.mark.slow
def test_a_models_true_weights_are_judged_as_occlusion_is(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = f"def f(texts):\n    return [0.2 + sum({WEIGHTS}.get(word, 0) for word in text.split()) for text in texts]\n"
    (tmp_path / "mine.py").write_text(code)
    table = comments(100)[5:]
    table["spans"] = [[[text.index(" is ") + 4, text.index(" on ")]] for text in table["body"]]
    rows = [
        {"key": key, "words": text.split(), "values": [WEIGHTS.get(word, 0) for word in text.split()]}
        for key, text in table[["key", "body"]].to_numpy()[:60]
    ]
    written(tmp_path, rows)
    corpus = {"path": "comments.csv", "text": "body", "labels": ["toxic"], "id": "key"}
    study = write_study(
        tmp_path,
        table,
        corpus=corpus | {"rationales": {"column": "spans"}},
        groups={},
        arms={"own": {"method": "python", "function": "mine.py:f"}},
        explain={"explainers": ["occlusion", "a.jsonl"], "documents": 40, "where": {"stored": True}},
        require=[{"metric": "aopc_comprehensiveness", "explainer": "a.jsonl", "min": 0.9}],
    )
    assert (run := cli("run", study)).status == 3, run.err
    for name, column in {"faithfulness": "value", "plausibility": "value", "random_comparisons": "verdict"}.items():
        stored, ours = (
            sql("haspi-home", f"SELECT metric, {column} FROM {name} WHERE explainer = '{explainer}' ORDER BY ALL")
            for explainer in ("a.jsonl", "occlusion")
        )
        assert len(stored)
        pd.testing.assert_frame_equal(stored, ours, atol=1e-6)
    assert "a.jsonl" in sql("haspi-home", "FROM findings WHERE kind = 'beats_random'")["explainer"].tolist()

    assert "a.jsonl" in cli("bundle", "comments", "--out", "b.zip").out
    repeated = cli("repeat", "b.zip", "--home", "second", "--data-dir", tmp_path, "--trust-code")
    assert "tables are the same as the bundle's" in repeated.out, repeated.err
    written(tmp_path, rows[1:])
    assert "no_encoder/own/a_jsonl" in planned(cli("plan", study).out)
