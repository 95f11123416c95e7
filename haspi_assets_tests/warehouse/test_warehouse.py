import csv
import io
import json
import subprocess
import sys

import duckdb
import pandas as pd
import pytest

from haspi_assets.pipeline.steps import TABLES
from haspi_assets_tests.support import HOSTILE, comments, scalar, sql
from warehouse.schema import VIEWS, create_schema

MODEL = "model_id study encoder arm seed strength fold selected"
CONTRACT = {
    "documents": "study doc_id split text",
    "labels": "study doc_id label truth",
    "memberships": "study doc_id axis group_name",
    "models": f"{MODEL} encoder_revision fingerprint seconds",
    "predictions": f"{MODEL} split doc_id label truth score predicted",
    "performance": f"{MODEL} split label metric value",
    "fairness": f"{MODEL} split label axis group_name metric value ci_low ci_high group_value rest_value noise_floor "
    "n_group n_rest reliable reason",
    "regulariser_activity": f"{MODEL} high low active_share",
    "explanations": f"{MODEL} split explainer doc_id label score base_value residual evaluations",
    "attributions": f"{MODEL} split explainer doc_id label word_index word term value",
    "faithfulness": f"{MODEL} split explainer removal top_fraction axis group_name metric value",
    "plausibility": f"{MODEL} split explainer rationale_rule metric value n_documents",
    "arm_summary": "study encoder arm split metric label axis group_name mean sd n_seeds",
    "checks": "study asset partition_key check_name passed severity detail",
}


@pytest.fixture
def home(built):
    return built / "home"


def test_the_promised_columns_exist_and_everything_has_a_comment(home):
    columns = sql(home, "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal")
    for table, promised in CONTRACT.items():
        assert set(promised.split()) <= set(columns.loc[columns["table_name"] == table, "column_name"])
    assert columns["comment"].notna().all()
    relations = sql(
        home, "SELECT comment FROM duckdb_tables() UNION ALL SELECT comment FROM duckdb_views() WHERE NOT internal"
    )
    assert relations["comment"].count() == len(relations) >= len(TABLES) + len(VIEWS)


def test_the_file_is_in_duckdb_1s_format_behind_a_relative_link(home):
    assert not (home / "warehouse.duckdb").readlink().is_absolute()
    assert int.from_bytes((home / "warehouse.duckdb").read_bytes()[12:20], "little") == 64
    assert {path.suffix for path in (home / "artefacts").glob("*/*")} == {
        ".json",
        ".parquet",
        ".png",
        ".safetensors",
        ".lock",
    }


def test_attributions_add_up_to_the_stored_predictions(home):
    rows = sql(
        home,
        """SELECT any_value(p.score - e.base_value) - sum(a.value) AS gap, count(*) - count(word_index) AS special
           FROM attributions a JOIN explanations e USING (model_id, doc_id, label)
           JOIN predictions p USING (model_id, doc_id, label) GROUP BY doc_id""",
    )
    assert len(rows) == 60
    assert rows["gap"].abs().max() < 1e-4
    assert set(rows["special"]) == {1}
    words = sql(home, "SELECT word, term FROM attributions WHERE doc_id = 'c1' AND word_index = 0")
    assert words.to_numpy().tolist() == [["=SUM(A1)", "=suma1"]]


def test_a_label_with_one_class_in_train_is_null_with_a_reason(home):
    rows = sql(
        home,
        "SELECT label, count(mean) AS n, min(reason) AS why "
        "FROM arm_summary WHERE metric IN ('auroc', 'dpd') GROUP BY 1",
    )
    rows = rows.set_index("label")
    assert rows.loc["rare"].tolist() == [0, "the label has one class in train"]
    assert rows.loc["toxic", "n"] > 0
    assert scalar(home, "SELECT count(score) + count(predicted) FROM predictions WHERE label = 'rare'") == 0
    assert (
        scalar(home, "SELECT count(*) FROM fairness WHERE isnan(value) OR (value IS NULL) <> (reason IS NOT NULL)") == 0
    )


def test_a_null_seed_or_a_lambda_that_lost_does_not_spoil_the_mean():
    with duckdb.connect() as connection:
        create_schema(connection, TABLES)
        connection.execute(
            "INSERT INTO fairness (arm, metric, seed, selected, value) VALUES "
            "('a', 'dpd', 1, true, 0.1), ('a', 'dpd', 2, true, NULL), ('a', 'dpd', 3, true, 0.3), "
            "('a', 'dpd', 3, false, 9)"
        )
        [row] = connection.execute("SELECT mean, sd, n_seeds FROM arm_summary").fetchall()
    assert row == pytest.approx((0.2, 0.02**0.5, 2))


def test_truncation_is_recorded_by_document_and_reported_by_group(cli, workspace):
    table = comments()
    table.loc[10, ["body", "team"]] = ["word " * 599 + "stupid", "long"]
    table.to_csv("comments.csv")
    assert cli("run", "study.yaml").status == 0
    assert sql("home", "SELECT doc_id, n_tokens, n_read FROM truncation WHERE truncated").to_numpy().tolist() == [
        ["c10", 602, 512]
    ]
    shares = dict(
        sql("home", "SELECT group_name, truncated_share FROM truncation_by_group WHERE split = 'test'").to_numpy()
    )
    assert (shares["long"], shares["north"]) == (1, 0)
    assert scalar("home", "SELECT max(word_index) FROM attributions WHERE doc_id = 'c10'") == 509


HOSTILE_TEXTS = """SELECT text, -0.123456789012::DOUBLE AS number, NULL AS nothing
    FROM documents WHERE doc_id SIMILAR TO 'c[0-4]' ORDER BY doc_id"""


def test_hostile_text_stays_text_in_every_format(cli, home):
    outputs = {
        style: cli("sql", HOSTILE_TEXTS, "--format", style, "--home", home).out for style in ("table", "csv", "json")
    }
    assert not any("\x1b" in output for output in outputs.values())
    assert [row["text"] for row in json.loads(outputs["json"])] == HOSTILE
    assert all(text in outputs["table"] for text in HOSTILE[:4])
    header, *rows = csv.reader(io.StringIO(outputs["csv"]))
    assert header == ["text", "number", "nothing"]
    assert rows[1] == ["'=SUM(A1)", "-0.123456789012", ""]
    assert [row[0] for row in rows[2:4]] == HOSTILE[2:4]


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE documents",
        "COPY documents TO 'x.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'x.csv'",
        "explain (analyze, format json) /* é */ copy (select 1) to 'x.csv'",
        "EXPLAIN ANALYZE EXPORT DATABASE 'x'",
        "EXPLAIN ANALYZE ATTACH 'x.db' (READ_WRITE)",
        "WITH a AS (COPY (SELECT 1) TO 'x.csv') FROM a",
        "WITH a AS MATERIALIZED ( /* c */ COPY (SELECT 1) TO 'x.csv') FROM a",
        "FROM query('WITH a AS (COPY (SELECT 1) TO ''x.csv'') FROM a')",
        "COPY (PIVOT performance ON metric USING avg(value)) TO 'x.csv'",
        "WITH a AS (SELECT 1) INSERT INTO studies (study) FROM a",
        "FROM \"enable_logging\"(storage = 'file', storage_path = 'x')",
        "CALL enable_profiling(save_location = 'x.json', format = 'json')",
        "PRAGMA profiling_output = 'x.json'",
        "SELECT 1; SELECT 2",
        "SELECT nope",
        "",
    ],
)
def test_sql_writes_nothing(cli, home, statement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused = cli("sql", statement, "--home", home)
    assert (refused.status, refused.out, list(tmp_path.iterdir())) == (2, "", [])
    assert refused.err.startswith("Error: ")


@pytest.mark.parametrize(
    ("statement", "shown"),
    [
        ("PIVOT performance ON metric USING avg(value) GROUP BY arm", "macro_f1"),
        ("SELECT auroc FROM (PIVOT performance ON metric USING avg(value) GROUP BY arm);", "auroc"),
        ("UNPIVOT (SELECT 1 AS a, 2 AS b) ON a, b", "name"),
        ("/* why */ EXPLAIN ANALYZE SELECT count(*) FROM documents", "Total Time"),
        ("EXPLAIN (FORMAT json) (SELECT 1)", "PROJECTION"),
        ("SUMMARIZE performance", "null_percentage"),
        ("PRAGMA table_info('findings')", "sentence"),
        ("CALL duckdb_views()", "arm_summary"),
        ("SELECT 'AS (COPY x TO y)' AS copy", "COPY x"),
        ("FROM query('SELECT ''it''''s'' AS a')", "it's"),
        ("SELECT count(*) FROM read_csv('comments.csv')", "240"),
    ],
)
def test_sql_runs_any_query_that_reads(cli, home, statement, shown, monkeypatch):
    monkeypatch.chdir(home.parent)
    read = cli("sql", statement, "--home", home, "--format", "csv")
    assert (read.status, read.err, shown in read.out) == (0, "", True)


ANALYST = """
import sys, duckdb
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
if sys.argv[2] != "True":
    connection.execute("CREATE TABLE mine AS SELECT 1")  # leaves a .wal when killed
for line in sys.stdin:
    print(connection.execute("SELECT string_agg(DISTINCT arm) FROM performance").fetchone()[0], flush=True)
"""


@pytest.mark.parametrize("read_only", [True, False])
def test_a_run_and_an_analyst_with_the_database_open_do_not_disturb_each_other(cli, workspace, read_only):
    command = [sys.executable, "-c", ANALYST, "home/warehouse.duckdb", str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as analyst:

        def ask():
            print(file=analyst.stdin, flush=True)
            return analyst.stdout.readline().strip()

        assert ask() == "linear"
        assert "0 built" in cli("run", "study.yaml").out
        assert cli("run", "study.yaml", "--set", "arms={linear: null, other: {method: frozen}}").status == 0
        assert ask() == "linear"
        analyst.kill()
    with duckdb.connect("home/warehouse.duckdb", read_only=True) as connection:
        pd.testing.assert_frame_equal(connection.sql("SELECT arm FROM models").df(), pd.DataFrame({"arm": ["other"]}))


@pytest.mark.parametrize("record", ["home.json", "studies/comments/manifest.json"])
def test_a_newer_format_is_refused(cli, workspace, record):
    (workspace / "home" / record).write_text('{"format": 99}')
    refused = cli("run", "study.yaml")
    assert refused.status == 2
    assert "format 99" in refused.err
