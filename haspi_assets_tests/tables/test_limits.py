"""Small files that stand for huge tables, and cells that no step could work with."""

import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from haspi_assets import audit, limits, run_study
from haspi_assets.errors import InputError
from haspi_assets.tables.cells import as_list
from haspi_assets.tables.sources import read_table

ROWS = 8000
TABLE = {"y": [0, 1] * (ROWS // 2), "p": [0.2, 0.7, 0.6, 0.9] * (ROWS // 4)}
# The cap is on what the process may add to what its imports have mapped.
READ_UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
import duckdb, openpyxl, psutil, pyarrow.compute, pyarrow.parquet, python_calamine
from haspi_assets.tables.sources import read_table
from haspi_assets.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 1_500_000_000,) * 2)
for name, wanted in json.loads(sys.argv[1]):
    try:
        print(len(read_table(Path(name), wanted)), "rows")
    except InputError as error:
        print(error)
"""


def write_workbook(path, far_cells):
    book = openpyxl.Workbook()
    for row in [("y", "p"), (0, 0.2), (1, 0.9)]:
        book.active.append(row)
    book.create_sheet("notes")
    for sheet, cell, value in far_cells:
        book[sheet][cell] = value
    book.save(path)


def write_ods(path, rows_between):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    gap = '<table:table-cell table:number-columns-repeated="999"/>'
    rows = f"""<table:table-row>{cell("y")}{gap}</table:table-row>
        <table:table-row table:number-rows-repeated="{rows_between}">{gap}</table:table-row>
        <table:table-row>{cell(1)}{gap}{cell("x") * (rows_between > 1)}</table:table-row>
        <table:table-row table:number-rows-repeated="900000">{gap}</table:table-row>"""
    body = f'<office:spreadsheet><table:table table:name="one">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>",
        )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_under_a_cap_on_memory_each_gets_its_result_or_a_refusal(tmp_path):
    swelling = pa.DictionaryArray.from_arrays(np.zeros(ROWS, "int32"), ["x" * 1_000_000])
    nested = pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype="int32"), swelling)
    columns = TABLE | {"note": swelling, "notes": nested}
    pq.write_table(pa.table(columns), tmp_path / "swells.parquet", store_schema=False, compression="zstd")
    write_workbook(tmp_path / "far.xlsx", [("notes", "A1", "note"), ("notes", "ALL90000", "x")])
    write_workbook(tmp_path / "farthest.xlsx", [("notes", "A1", "note"), ("notes", "XFD1048576", "x")])
    write_workbook(tmp_path / "used.xlsx", [("Sheet", "ALL90000", "x")])
    write_workbook(tmp_path / "both.xlsx", [("notes", "A1", "y"), ("notes", "ALL90000", "x")])
    write_ods(tmp_path / "far.ods", 90_000)
    write_ods(tmp_path / "near.ods", 1)
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(b"y\n") + gzip.compress(b"x" * 10_000_000) * 50)
    (tmp_path / "line.jsonl.gz").write_bytes(gzip.compress(b'{"y": "') + gzip.compress(b"x" * 10_000_000) * 50)
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"1\n" * 5_000_000) * 150)
    (tmp_path / "long.csv").write_text("y,text\n0,short\n1," + "word " * 10_200_000)
    (tmp_path / "lines.csv").write_text('y,text\n0,short\n1,"' + 'a ""b""\n' * 3_000_000 + '"\n')
    (tmp_path / "widest.csv").write_text("y,text\n0,short\n1,x" + ",a" * 400_000 + "\n")
    expected = {
        ("swells.parquet", "y"): "8000 rows",
        ("swells.parquet", "note"): "more than 2 GB",
        ("swells.parquet", "notes.0"): "more than 2 GB",
        ("far.xlsx", "y"): "2 rows",
        ("farthest.xlsx", "y"): "2 rows",
        ("used.xlsx", "y"): "reaches row 90,000 and column 1,000",
        ("both.xlsx", "y"): "all have these columns",
        ("far.ods", "y"): "reaches row 90,002",
        ("near.ods", "y"): "1 rows",
        ("line.csv.gz", "y"): "line 2: this line is longer than 100 MB",
        ("line.jsonl.gz", "y"): "line 1: this line is longer than 100 MB",
        ("rows.csv.gz", "y"): "more than 5,000,000 rows",
        ("long.csv", "text"): "line 3: this row is longer than 20 MB",
        ("lines.csv", "text"): "line 3: this row is longer than 20 MB",
        ("widest.csv", "y"): "line 3, has 400,001 separators",  # last, since DuckDB keeps what it has mapped
    }
    cases = json.dumps([(name, [column]) for name, column in expected])
    done = subprocess.run([sys.executable, "-c", READ_UNDER_A_CAP, cases], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for (case, words), line in zip(expected.items(), done.stdout.splitlines(), strict=True):
        assert words in line, case


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY"])
def test_a_parquet_column_is_measured_in_every_encoding(tmp_path, monkeypatch, encoding):
    how = {"use_dictionary": False, "column_encoding": {"text": encoding}} if encoding else {}
    pq.write_table(pa.table({"text": ["x" * 1000] * 1000}), path := tmp_path / "t.parquet", **how)
    monkeypatch.setattr(limits, "FILE_BYTES", 1_100_000)
    assert len(read_table(path, ["text"])) == 1000
    monkeypatch.setattr(limits, "FILE_BYTES", 900_000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_table(path, ["text"])


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("extra", [",a" * 21, ",a" * 5000, "," * 500], ids=["one too many", "filled", "empty"])
def test_a_row_that_is_far_wider_than_the_header_is_refused(tmp_path, monkeypatch, extra, verbatim):
    monkeypatch.setattr("haspi_assets.tables.delimited.PADDING_CELLS", 0)
    (tmp_path / "t.csv").write_text(f"y,p\n0,1{',' * 20}\n\n1,1{extra}\n" + "0,0\n" * 500)
    with pytest.raises(InputError, match="row 4: over 22 cells"):
        read_table(tmp_path / "t.csv", ["y"], verbatim=verbatim)


def test_a_brace_ends_a_row_only_in_a_json_array(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    (tmp_path / "t.json").write_text(" " + json.dumps([{"y": 1}] * 50), encoding="utf-16")
    assert len(read_table(tmp_path / "t.json", ["y"])) == 50
    (tmp_path / "t.jsonl").write_text(json.dumps({"y": "x}" * 100}))
    with pytest.raises(InputError, match="line 1: this line is longer"):
        read_table(tmp_path / "t.jsonl", ["y"])


def test_only_the_wanted_keys_of_json_become_columns(tmp_path):
    records = [{}, {"unread": {"inner": 1}}, {"unread": None}, {"unread": 1}]
    records += [{"y": 1, f"key{number}": 1} for number in range(5000)]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert list(read_table(path, ["y"]).index) == [2, *range(4, 5005)]
    with pytest.raises(InputError, match=r"Did you mean 'unread\.inner'"):
        read_table(path, ["y", "unred.inner"])
    with pytest.raises(InputError, match="5,002 different keys"):
        read_table(path, ["y"], every_column=True)


def test_a_parquet_row_that_is_empty_only_in_the_columns_read_is_kept(tmp_path):
    frame = pd.DataFrame({"y": [1, None, None, 0], "unread": [None, "a", None, None]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert list(read_table(tmp_path / "t.parquet", ["y"]).index) == [1, 2, 4]
    assert len(read_table(tmp_path / "t.csv", ["y"])) == 3


@pytest.mark.parametrize(("code", "kept"), [(0, 1000), (None, 999)])
def test_a_blank_parquet_row_has_no_huge_unread_column_read(tmp_path, code, kept):
    swelling = pa.DictionaryArray.from_arrays(pa.array([0] * 999 + [code], pa.int32()), ["x" * 3_000_000])
    table = pa.table({"y": [1] * 999 + [None], "unread": swelling})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False, compression="zstd")
    assert len(read_table(tmp_path / "t.parquet", ["y"])) == kept


def test_a_text_that_parquet_stores_once_is_held_once(tmp_path):
    pq.write_table(pa.table({"y": [0, 1, 0], "text": ["a text", None, "a text"]}), tmp_path / "t.parquet")
    first, empty, last = read_table(tmp_path / "t.parquet", ["y", "text"])["text"]
    assert (first, empty) == ("a text", None) and first is last


def nested(depth):
    cell = []
    for _ in range(depth):
        cell = [cell]
    return cell


def study_with(frame, **corpus):
    arms = {"given": {"method": "scores", "path": frame, "scores": {"y": "p"}, "threshold": 0.5}}
    corpus = {"path": frame, "labels": ["y"], "text": "text"} | corpus
    return {"name": "limits", "corpus": corpus, "groups": {"g": {"column": "g"}}, "arms": arms}


@pytest.mark.parametrize("column", ["text", "g"])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda: "x" * 5_000_001, "over 5,000,000 characters"),
        (lambda: ["x" * 3_000_000] * 2, "over 5,000,000 characters"),
        (lambda: "cut \ud83d", "lone surrogate"),
        (lambda: ["cut \ud83d"], "lone surrogate"),
        (lambda: nested(5000), "nested more than 50 levels"),
    ],
)
def test_an_unusable_cell_of_a_frame_is_refused_with_its_row(tmp_path, column, cell, message):
    frame = pd.DataFrame({"y": [0, 1, 0], "p": [0.1, 0.9, 0.2], "g": "a", "text": "fine"}).astype({column: object})
    frame.at[1, column] = cell()
    with pytest.raises(InputError, match=f"row 2: the cell in column '{column}' .*{message}"):
        audit(frame, truth="y", predicted="p", groups="g", text="text")
    with pytest.raises(InputError, match=f"row 2: the cell in column '{column}' .*{message}"):
        run_study(study_with(frame), home=tmp_path)


def test_half_a_character_in_a_frames_names_is_refused():
    frame = pd.DataFrame([[0, 0.1, "a"]], columns=pd.Index(["y", "p", "\ud83d"], dtype=object))
    with pytest.raises(InputError, match="lone surrogate"):
        audit(frame, truth="y", predicted="p")


def test_deeply_nested_json_in_a_cell_is_no_crash(tmp_path):
    deep = "[" * 100_000 + "]" * 100_000
    assert as_list(cell := f'{{"choices": {deep}}}') == cell
    assert as_list(r'["\ud83d\ude00"]') == ["😀"]
    assert as_list(r'["\ud83d"]') == r'["\ud83d"]'
    frame = pd.DataFrame({"y": [0, 1], "p": [0.1, 0.9], "g": "a", "text": "fine", "spans": ["[]", deep]})
    with pytest.raises(InputError, match="not a list of"):
        run_study(study_with(frame, rationales="spans"), home=tmp_path)
    (tmp_path / "t.jsonl").write_text(f'{{"y": {deep}}}')
    with pytest.raises(InputError, match="row 1: not valid JSON"):
        read_table(tmp_path / "t.jsonl", ["y"])


@pytest.mark.parametrize("encoding", ["zlib", "rot13", "undefined", "unicode_escape", "utf-7", "idna"])
def test_a_codec_that_is_no_character_set_is_refused(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("y\n\\ud83d +2D0- xn--\n")
    with pytest.raises(InputError, match="`encoding"):
        read_table(tmp_path / "t.csv", ["y"], encoding=encoding)
