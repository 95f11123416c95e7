"""Filling a new DuckDB file from manifests, ledgers and the Parquet files that they name."""

import glob
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from warehouse import files
from warehouse.home import Home
from warehouse.schema import CHECKS, MODELS, STUDIES, create_schema, literal
from warehouse.tables import Table, Tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
Rows = list[dict[str, Any]]

_MEASURE = [
    "split",
    "metric",
    "label",
    "axis",
    "group_name",
    "explainer",
    "removal",
    "top_fraction",
    "rationale_rule",
    "term",
    "replacement",
]


@dataclass(frozen=True)
class Contents:
    """All that a snapshot is made from."""

    manifests: Rows
    failures: Rows
    spans: Rows
    damaged: list[str]
    """The fingerprints of cells whose files are gone or altered."""


def write_database(path: Path, home: Home, contents: Contents, tables: Tables) -> None:
    import duckdb

    with duckdb.connect(config=OFFLINE) as connection:
        # The oldest storage version, so that DuckDB 1.x clients and the tools built on them can open it.
        connection.execute(f"ATTACH {literal(str(path))} AS snapshot (TYPE duckdb, STORAGE_VERSION 'v1.0.0')")
        connection.execute("SET enable_progress_bar = false; USE snapshot; BEGIN")
        create_schema(connection, tables)
        listed = [cell | {"study": manifest["study"]} for manifest in contents.manifests for cell in manifest["cells"]]
        cells = [cell for cell in listed if cell["fingerprint"] not in contents.damaged]
        for table in tables:
            _insert_files(connection, table, table, home.store.root, [c for c in cells if table in c["tables"]])
        _insert_rows(connection, STUDIES, contents.manifests)
        _insert_rows(connection, MODELS, [cell for cell in cells if cell["is_model"]])
        _insert_rows(connection, CHECKS, _check_rows(listed, contents))
        _insert_history(connection, home, contents.spans, tables)
        connection.execute("COMMIT; CHECKPOINT snapshot")


def _check_rows(cells: Rows, contents: Contents) -> Rows:
    failed = {(cell["study"], cell["asset"], cell["partition_key"]) for cell in contents.failures}
    checked = [cell for cell in cells if (cell["study"], cell["asset"], cell["partition_key"]) not in failed]
    damage = {
        "check_name": "intact",
        "passed": False,
        "severity": "error",
        "detail": "Its files are damaged, so its rows are left out. Run the study again.",
    }
    return [
        *(cell | check for cell in checked + contents.failures for check in cell["checks"]),
        *(cell | damage for cell in cells if cell["fingerprint"] in contents.damaged),
    ]


def _register(connection: "DuckDBPyConnection", rows: Rows, columns: list[str]) -> None:
    connection.register("given", pa.table({column: [row.get(column) for row in rows] for column in columns}))


def _insert_rows(connection: "DuckDBPyConnection", table: Table, rows: Rows) -> None:
    if rows:
        _register(connection, rows, list(table.columns))
        connection.execute(f"INSERT INTO {table.name} BY NAME FROM given")


def _insert_files(connection: "DuckDBPyConnection", target: str, table: str, root: Path, cells: Rows) -> None:
    """Artefacts hold no names, since studies share them. The manifest's are joined on here."""
    if not cells:
        return
    relation = connection.sql(f"FROM {target}")
    wanted = relation.columns
    # Artefacts hold a map as JSON.
    casts = {
        name: "::JSON" if str(kind).startswith("MAP") else "" for name, kind in zip(wanted, relation.types, strict=True)
    }
    named = {name for cell in cells for name in cell}  # a manifest of an earlier release may lack a name
    cells = [cell | {"stored_at": str(root / cell["fingerprint"] / f"{table}.parquet")} for cell in cells]
    _register(connection, cells, [*(column for column in wanted if column in named), "stored_at"])
    paths = list(dict.fromkeys(cell["stored_at"] for cell in cells))
    # A column that an earlier release did not store stays NULL.
    stored = {name for path in paths for name in pq.read_schema(path).names}
    columns = ", ".join(
        f'{"given." if name in named else ""}"{name}"{casts[name]} AS "{name}"'
        for name in wanted
        if name in named | stored
    )
    connection.execute(
        f"INSERT INTO {target} BY NAME SELECT {columns} "
        "FROM read_parquet(?, filename = true, union_by_name = true, hive_partitioning = false) "
        "JOIN given ON given.stored_at = filename",
        [list(map(glob.escape, paths))],
    )


def _insert_history(connection: "DuckDBPyConnection", home: Home, spans: Rows, tables: Tables) -> None:
    def intact(span: dict[str, Any]) -> bool:
        path = home.history / span["fingerprint"] / f"{span['table']}.parquet"
        return path.exists() and files.sha256_of(path) == span["sha256"]

    spans = [span | span["names"] for span in spans if (span["valid_to"] or "replaces" in span) and intact(span)]
    for name, table in tables.items():
        if of_table := [span for span in spans if span["table"] == name]:
            _insert_files(
                connection, f"history.{name}", name, home.history, [span for span in of_table if span["valid_to"]]
            )
            if "value" in table.columns:
                _insert_changes(connection, name, home, of_table)


def _insert_changes(connection: "DuckDBPyConnection", table: str, home: Home, spans: Rows) -> None:
    extra = ["span", "replaces", "cause", "encoder_revision", "run_id", "valid_from"]
    connection.execute(
        f"CREATE OR REPLACE TEMP TABLE spans AS SELECT *, {', '.join(f'NULL::VARCHAR AS {c}' for c in extra)} "
        f"FROM {table} LIMIT 0"
    )
    _insert_files(connection, "spans", table, home.history, [dict.fromkeys(extra) | span for span in spans])
    keys = [column for column in _MEASURE if column in connection.sql(f"FROM {table}").columns]
    # auroc and auprc are names in performance too.
    metric = "'plausibility_' || paired.metric" if table == "plausibility" else "paired.metric"
    judged = "ci_low, ci_high, verdict, p_adjusted, paired"
    connection.execute(
        f"CREATE OR REPLACE TEMP TABLE judged AS SELECT NULL::VARCHAR AS span, {', '.join(_MEASURE)}, {judged} "
        "FROM changes LIMIT 0"
    )
    for span in spans:
        if "verdicts" in span:
            with suppress(pa.ArrowException, OSError):  # the values stand without them
                connection.register("stored", pq.read_table(home.history / span["verdicts"]))
                connection.execute("INSERT INTO judged BY NAME SELECT *, ? AS span FROM stored", [span["span"]])
    same = " AND ".join(f"judged.{key} IS NOT DISTINCT FROM paired.{key}" for key in ["span", *keys])
    connection.execute(
        f"""
        INSERT INTO changes BY NAME
        WITH heads AS (
            SELECT DISTINCT span, replaces, model_id, study, encoder, arm, seed, strength, fold,
                   encoder_revision, cause, run_id, valid_from FROM spans
        ), sides AS (
            SELECT span, {", ".join(keys)}, NULL AS old_value, value AS new_value FROM spans
            UNION ALL
            SELECT heads.span, {", ".join(keys)}, value, NULL FROM spans JOIN heads ON heads.replaces = spans.span
        ), paired AS (
            SELECT span, {", ".join(keys)}, max(old_value) AS old_value, max(new_value) AS new_value
            FROM sides GROUP BY ALL
        )
        SELECT paired.* EXCLUDE (span) REPLACE ({metric} AS metric),
               new.* EXCLUDE (span, replaces, encoder_revision, valid_from), new.valid_from AS changed_at,
               old.encoder_revision AS old_revision, new.encoder_revision AS new_revision,
               {", ".join(f"judged.{name}" for name in judged.split(", "))}
        FROM paired JOIN heads AS new USING (span) JOIN heads AS old ON old.span = new.replaces
        LEFT JOIN judged ON {same}
        WHERE old_value IS DISTINCT FROM new_value
        """
    )
