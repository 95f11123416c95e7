"""Files as people save them give the corpus that the clean file gives, or an error that names the cause."""

import csv

import pandas as pd
import pytest

from haspi_assets import InputError, load_study
from haspi_assets.corpora.assembly import CorpusFiles, read_corpus
from haspi_assets.tables.sources import read_table
from haspi_assets_tests.support import comments, write_study


def table():
    rows = comments(40).iloc[5:]
    rows.loc[6, "body"] = 'Two\nlines, a "quote"; and a Käse'
    rows.loc[7, "body"] = "NA"
    return rows


def read(folder, name="comments.csv", **corpus):
    study = load_study(folder / "study.yaml", {"corpus": {"path": str(folder / name), **corpus}})
    return read_corpus(study, CorpusFiles.locate(study, folder))


def as_text(edit, **options):
    return lambda rows, path: path.write_bytes(edit(rows.to_csv(index=False, **options)).encode())


def relabelled(negative, positive):
    return lambda rows, path: rows.assign(toxic=rows["toxic"].map({0: negative, 1: positive})).to_csv(path)


def workbook(rows, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="cover")
        rows.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)


VARIANTS = {
    "unnamed_first_column.csv": lambda rows, path: rows.to_csv(path),
    "semicolons.csv": as_text(str, sep=";"),
    "tabs.tsv": as_text(str, sep="\t"),
    "pipes.dat": as_text(str, sep="|"),
    "all_quoted.CSV": as_text(str, quoting=csv.QUOTE_ALL),
    "byte_order_mark.csv": as_text(lambda text: "\ufeff" + text),
    "utf16.txt": lambda rows, path: rows.to_csv(path, sep="\t", encoding="utf-16"),
    "windows_lines.csv": as_text(lambda text: text.replace("\n", "\r\n")),
    "title.csv": as_text(lambda text: "Export of comments, May\n\n" + text, sep=";"),
    "empty_rows.csv": as_text(lambda text: text.replace("\nc9,", "\n\n,,,,,\nc9,") + "\n,,,,,\n"),
    "header_case.csv": lambda rows, path: rows.rename(columns=lambda name: f"{name.upper()} ").to_csv(path),
    "split_case.csv": lambda rows, path: rows.assign(part=rows["part"].replace("validation", "dev").str.title()).to_csv(
        path
    ),
    "floats.csv": relabelled("0.0", "1.0"),
    "booleans.csv": relabelled("FALSE", "TRUE"),
    "words.csv": relabelled("No", "yes"),
    "lines.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "columns.parquet": lambda rows, path: rows.astype({"toxic": bool, "rare": float}).to_parquet(path),
    "book.xlsx": workbook,
}
SPLITS = ["train", "validation", "test"]


@pytest.fixture
def folder(tmp_path):
    write_study(tmp_path, table())
    return tmp_path


def test_every_row_of_the_clean_file_is_read_as_written(folder):
    corpus = read(folder)
    assert corpus.documents["text"].tolist() == table()["body"].tolist()
    assert corpus.documents["doc_id"].tolist() == table()["key"].tolist()
    assert corpus.labels.query("label == 'toxic'")["value"].tolist() == table()["toxic"].astype(str).tolist()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_files_corpus(folder, name):
    VARIANTS[name](table(), folder / name)
    assert read(folder, name).digests(SPLITS) == read(folder).digests(SPLITS)


def test_a_file_with_no_header_takes_its_names_from_the_study(folder):
    table().to_csv(folder / "bare.csv", header=False, index=False)
    assert read(folder, "bare.csv", columns=list(table())).digests(SPLITS) == read(folder).digests(SPLITS)


def test_another_encoding_is_named_as_the_cause_and_can_be_given(folder):
    table().to_csv(folder / "excel.csv", encoding="cp1252")
    with pytest.raises(InputError, match=r"excel.csv, line 4.*encoding: windows-1252"):
        read(folder, "excel.csv")
    assert read(folder, "excel.csv", encoding="windows-1252").digests(SPLITS) == read(folder).digests(SPLITS)


def test_quotes_in_an_unquoted_tsv_are_text(folder):
    (folder / "raw.tsv").write_text(
        'key\tbody\ttoxic\trare\tteam\tpart\n1\t"Well" he said\t0\t0\ta\ttest\n2\t"open\t1\t0\ta\ttest\n'
    )
    assert read(folder, "raw.tsv").documents["text"].tolist() == ['"Well" he said', '"open']


HEADER = "key,body,toxic,rare,team,part\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", HEADER.replace("body", "bodies"), "no column 'body'. Did you mean 'bodies'"),
        ("a.csv", HEADER.replace("part", "part,body") + "1,x,0,0,a,test,y", "2 columns called 'body'"),
        ("a.csv", HEADER + "1,x,0,0,a,test\n\n2,one, two,0,0,a,test\n", "row 4: 7 cells for 6 columns"),
        ("a.csv", HEADER + '1,"open,0,0,a,test\n2,y,0,0,a,test\n', "row 2: the quotes do not match"),
        ("a.csv", HEADER + '\n1,"open,0,0,a,test\n2,"y,0,0,a,test\n', "row 3: the quotes do not match"),
        ("a.csv", HEADER + "1,x,0,0,a,test\n1,y,0,0,a,test\n", "row 3: the id '1'"),
        ("a.csv", HEADER + ",x,0,0,a,test\n", "row 2: the id in column 'key' is empty"),
        ("a.csv", HEADER + "1,x,0,0,a,holdout\n", "row 2: column 'part' holds 'holdout'"),
        ("a.jsonl", '{"key": 1}\n{"key"\n', "row 2: not valid JSON"),
        ("a.jsonl", '{"body": "\\ud83d"}', "row 1: not valid JSON"),
        ("a.parquet", HEADER, "not a Parquet file"),
        ("a.xlsx", HEADER, "not a workbook"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_place(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(folder, name)


@pytest.mark.parametrize(
    ("rule", "cells", "expected"),
    [
        ({"positive": [0, 1]}, ["0", "1.0", "2", "", "oops"], ["1", "1", "0", "null", "oops"]),
        ({"positive": ["hateful"]}, ["Hateful ", "non-hateful", "NaN"], ["1", "0", "null"]),
        ({"positive": ["hate", "A"]}, ["hate.", "\uff28\uff41\uff54\uff45", "A+", "."], ["1", "1", "0", "0"]),
        ({"positive": ["hate"]}, ["['spam', 'Hate']", "['spam']", "[]"], ["1", "0", "0"]),
        ({"at_least": 1}, ["1,0", "0,125", "1,234"], ["1", "0", "1"]),
        ({"positive": [1], "negative": [0]}, ["1", "0.0", "-1", ""], ["1", "0", "unlabelled", "unlabelled"]),
        ({"positive": [True]}, ["yes", "maybe"], ["1", "0"]),
        ({"at_least": 0.5}, ["0.5", "0.49", "0,7", "high"], ["1", "0", "1", "high"]),
    ],
)
def test_label_rules(tmp_path, rule, cells, expected):
    write_study(tmp_path, comments(len(cells)).assign(toxic=cells))
    corpus = read(tmp_path, labels={"hate": {"column": "toxic", **rule}})
    assert corpus.labels["value"].fillna("null").tolist() == expected


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('body\ttoxic\n"opens\t1\ncloses"\t0\n', ['"opens', 'closes"']),
        ("body\ttoxic\n'a'\t1\n\"b\tc\"\t0\n'd'\t0\n", ["'a'", "b\tc", "'d'"]),
        ("body;toxic\na, b, c;1\nd, e, f;0\n", ["a, b, c", "d, e, f"]),
        ("body\ttoxic\na, b, c\t1\nd, e, f\t0\n", ["a, b, c", "d, e, f"]),
        ('toxic,   body\n1,   "a, b"\n\n0,  c\n1," d"\n', ["a, b", "c", " d"]),
        ('A title, with, many, commas, in, it\nbody,toxic\n"a\n\nb",1,,,\n', ["a\n\nb"]),
        (f"body,toxic\n{'long ' * 500_000}.,1\n", [f"{'long ' * 500_000}."]),
    ],
    ids=["stray quotes", "apostrophes", "semicolons", "tabs", "aligned", "a wide title", "a long row"],
)
def test_punctuation_in_the_texts_does_not_decide_the_dialect(tmp_path, content, texts):
    (tmp_path / "a.txt").write_text(content)
    assert read_table(tmp_path / "a.txt", ["body", "toxic"], encoding="latin-1")["body"].tolist() == texts


def test_a_class_that_no_row_has_is_noted_and_refused_where_nothing_is_left_to_fit(tmp_path):
    write_study(tmp_path, comments(8))
    notes = read(tmp_path, labels={"hate": {"column": "toxic", "positive": [1, 11]}}).notes
    assert [note for note in notes if "'toxic'" in note] == ["Column 'toxic' of comments.csv never holds '11'."]
    with pytest.raises(InputError, match=r"no row is positive.*never holds 'hate'"):
        read(tmp_path, labels={"hate": {"column": "toxic", "positive": ["hate"]}})


def test_a_mistyped_class_is_refused(tmp_path):
    write_study(tmp_path, comments(2).assign(toxic=["hateful", "fine"]))
    with pytest.raises(InputError, match=r"never holds 'hatefull'. It holds: 'hateful'"):
        read(tmp_path, labels={"hate": {"column": "toxic", "positive": ["hatefull"]}})
