"""The warehouse's own tables, and its views. Each step declares the tables that it fills."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from warehouse.columns import COLUMNS
from warehouse.publications import PUBLISHED_TABLES
from warehouse.tables import MODEL, Table, Tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MODEL_LIST = MODEL.replace(" ", ", ")


@dataclass(frozen=True)
class View:
    comment: str
    query: str


STUDIES = Table("studies", "study description provenance", "The studies that have results in this home.")
MODELS = Table(
    "models", f"{MODEL} encoder_revision fingerprint seconds intervention needs_groups", "Every fitted model."
)
CHECKS = Table(
    "checks",
    "study asset partition_key check_name passed severity detail",
    "Data-quality checks.",
    {"failing_rows": ("VARCHAR[]", "For one of the study's own expectations: the first 1,000 rows that fail it.")},
)
CHANGES = Table(
    "changes",
    "model_id study encoder arm seed strength fold split metric label axis group_name explainer removal "
    "top_fraction rationale_rule term replacement old_value new_value old_revision new_revision cause "
    "run_id changed_at ci_low ci_high verdict p_adjusted",
    "Each value that a later run changed. The metrics of the table plausibility have the prefix plausibility_.",
    {
        "ci_low": ("DOUBLE", "Lower end of the 95% interval of new_value − old_value, over documents."),
        "verdict": (
            "VARCHAR",
            "improved, worsened or changed (p_adjusted < 0.05, by the margin); equivalent; inconclusive.",
        ),
        "p_adjusted": ("DOUBLE", "Two-sided, after Holm over all that the run changed."),
        "paired": ("BOOLEAN", "Whether the test pairs the two models on the same documents."),
    },
)
OWN_TABLES = {table.name: table for table in (STUDIES, MODELS, CHECKS, CHANGES)}

VIEWS = {
    "attributions": View(
        "One row a word of an explanation. A word that the model did not read has no row.",
        f"""
        WITH by_word AS (
            SELECT {_MODEL_LIST}, split, explainer, doc_id, label,
                   unnest(word_indices) AS word_index, unnest(word_values)::DOUBLE AS value
            FROM explanations
        )
        SELECT {_MODEL_LIST}, split, explainer, doc_id, label, word_index,
               words[word_index + 1] AS word, terms[word_index + 1] AS term, value
        FROM by_word JOIN document_words USING (study, doc_id)
        UNION ALL
        SELECT {_MODEL_LIST}, split, explainer, doc_id, label, NULL, NULL, NULL, special_value
        FROM explanations
        """,
    ),
    "unit_attributions": View(
        "One row a sentence or paragraph of an explanation, where those are the study's `unit`.",
        f"""
        SELECT {_MODEL_LIST}, split, explainer, doc_id, label, unit_index, unit_text, sum(value) AS value
        FROM attributions JOIN (
            SELECT *, unnest(range(first_word, first_word + n_words)) AS word_index FROM document_units
        ) USING (study, doc_id, word_index)
        GROUP BY ALL
        """,
    ),
    "arm_summary": View(
        "Performance and fairness of each arm, over its selected models.",
        """
        SELECT study, encoder, arm, split, metric, label, axis, group_name,
               avg(value) AS mean, stddev_samp(value) AS sd, count(value)::INTEGER AS n_seeds,
               CASE WHEN count(value) = 0 THEN min(reason) END AS reason
        FROM (SELECT * FROM performance UNION ALL BY NAME SELECT * FROM fairness)
        WHERE selected
        GROUP BY study, encoder, arm, split, metric, label, axis, group_name
        """,
    ),
    "length_correlation": View(
        "How closely a model's scores follow the length of the text, which a head may learn in place of the task.",
        f"""
        SELECT {_MODEL_LIST}, split, label, nullif(corr(score, n_read), 'NaN') AS value
        FROM predictions JOIN truncation USING (study, encoder, doc_id)
        GROUP BY {_MODEL_LIST}, split, label
        """,
    ),
    "truncation_by_group": View(
        "How often each group's documents are cut short. A NULL axis is all documents.",
        """
        SELECT study, encoder, split, axis, group_name, count(*)::INTEGER AS n_documents,
               avg(truncated::INTEGER) AS truncated_share
        FROM truncation
        JOIN documents USING (study, doc_id)
        JOIN (SELECT * FROM memberships UNION ALL SELECT study, doc_id, NULL, NULL FROM documents)
            USING (study, doc_id)
        GROUP BY study, encoder, split, axis, group_name
        """,
    ),
    **{name: View(*view) for name, view in PUBLISHED_TABLES.items()},
}


def literal(text: str) -> str:
    """`text` as an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def _definition(name: str, table: Table) -> str:
    columns = ", ".join(f'"{column}" {kind}' for column, (kind, _) in table.columns.items())
    return f"CREATE TABLE {name} ({columns})"


def create_tables(connection: "DuckDBPyConnection", tables: Tables) -> None:
    """The bare tables, without the history, views and comments of a published warehouse."""
    connection.execute(";".join(_definition(name, table) for name, table in {**OWN_TABLES, **tables}.items()))


def create_schema(connection: "DuckDBPyConnection", tables: Tables) -> None:
    superseded = {
        f"history.{name}": replace(
            table, shared=f"{table.shared} run_id valid_from valid_to", comment=f"Superseded rows of {name}."
        )
        for name, table in tables.items()
        if table.keeps_history
    }
    statements = ["CREATE SCHEMA history"]
    for name, table in {**OWN_TABLES, **tables, **superseded}.items():
        statements += [_definition(name, table), f"COMMENT ON TABLE {name} IS {literal(table.comment)}"]
        statements += [_comment(name, column, comment) for column, (_, comment) in table.columns.items()]
    connection.execute(";".join(statements))
    for name, view in VIEWS.items():
        connection.execute(f"CREATE VIEW {name} AS {view.query}; COMMENT ON VIEW {name} IS {literal(view.comment)}")
        columns_of_view = connection.sql(f"FROM {name}").columns
        connection.execute(";".join(_comment(name, column, COLUMNS[column][1]) for column in columns_of_view))


def _comment(relation: str, column: str, comment: str) -> str:
    return f'COMMENT ON COLUMN {relation}."{column}" IS {literal(comment)}'
