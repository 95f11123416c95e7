"""`audit --out`: one report, and no home. All data is synthetic."""

import json
from pathlib import Path

import pytest

from haspi_assets.tables.reading import reading_each_file_once
from haspi_assets.tables.sources import read_table
from haspi_assets_tests.in_memory.test_audit import FRAME

AUDIT = ["audit", "t.json", "--truth", "y", "--predicted", "q", "--group", "g", "--text", "t"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_json("t.json", orient="records")


def test_it_says_what_the_command_with_a_home_says_and_writes_one_file(cli, tmp_path):
    required = ["--require", "no_finding=harmed"]
    finished = cli(*AUDIT, *required, "--out", "new/audit.JSON")
    assert finished.status == 3
    assert "Do not release" in finished.out and finished.out.endswith("Open: new/audit.JSON\n")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["audit.JSON", "new", "t.json"]

    assert cli(*AUDIT, *required).status == 3
    assert cli("report", "t-audit", "--out", "home.json").status == 0
    in_memory, in_home = (json.loads(Path(name).read_bytes()) for name in ("new/audit.JSON", "home.json"))
    for key in ("summary", "requirements_hold", "documents"):
        assert in_memory[key] == in_home[key]
    assert [row["sentence"] for row in in_memory["findings"]] == [row["sentence"] for row in in_home["findings"]]


def test_no_texts_leaves_the_documents_out_of_the_page(cli):
    for name, options in {"with.html": [], "without.html": ["--no-texts"]}.items():
        assert cli(*AUDIT, "--out", name, *options).status == 0
        page = Path(name).read_text(encoding="utf-8")
        assert any(text in page for text in FRAME["t"]) == (not options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "./t.json"], "is the table to audit"),
        (["--out", "audit.csv"], "names no format. Use one of: .html"),
        (["--out", "audit.md", "--home", "home"], "Leave out --home"),
        (["--no-texts"], "goes with --out"),
    ],
)
def test_a_wrong_out_is_refused_and_loses_nothing(cli, tmp_path, options, message):
    table = Path("t.json").read_bytes()
    finished = cli(*AUDIT, *options)
    assert finished.status == 2 and message in finished.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [table]


def test_a_file_that_is_read_once_is_read_again_when_it_changes():
    with reading_each_file_once():
        Path("t.csv").write_text("a,b\n1,2\n")
        assert read_table(Path("t.csv"), ["a", "b"]).shape == (1, 2)
        assert read_table(Path("t.csv"), ["b"]).to_dict("list") == {"b": ["2"]}
        Path("t.csv").write_text("a,b\n1,2\n3,4\n")
        assert read_table(Path("t.csv"), ["b"]).to_dict("list") == {"b": ["2", "4"]}
