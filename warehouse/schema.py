"""The warehouse's tables and views. An artefact's NAME.parquet goes into the table NAME."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from warehouse.columns import COLUMNS
from warehouse.publications import PUBLISHED_TABLES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MODEL = "model_id study encoder arm seed strength fold selected"
_MODEL_LIST = MODEL.replace(" ", ", ")


@dataclass(frozen=True)
class Table:
    columns: str
    comment: str


@dataclass(frozen=True)
class View:
    comment: str
    query: str


_MEASURE = "metric label axis group_name explainer removal top_fraction"
_COMPARISON = (
    f"study split encoder arm reference_encoder reference strength {_MEASURE} delta ci_low ci_high p_adjusted margin "
    "higher_is_better non_inferior verdict detectable reliable mark meets_mark n_seeds reason"
)

TABLES = {
    "studies": Table("study description provenance", "The studies that have results in this home."),
    "documents": Table("study doc_id split text cluster", "Every document of every study."),
    "folds": Table("study doc_id fold", "With cross-validation, the fold whose model each document is tested on."),
    "labels": Table("study doc_id label truth", "The corpus's labels: a row a document and label."),
    "memberships": Table("study doc_id axis group_name", "The groups that each document is in. They may overlap."),
    "group_counts": Table("study split axis group_name n_group n_rest", "Each group's size in each split."),
    "document_words": Table("study doc_id words terms", "The words of the documents that results cover."),
    "truncation": Table("study encoder doc_id n_tokens n_read truncated", "How much of each document is read."),
    "models": Table(f"{MODEL} encoder_revision fingerprint seconds intervention needs_groups", "Every fitted model."),
    "thresholds": Table(f"{MODEL} label threshold reason", "Each model's decision threshold for each label."),
    "group_thresholds": Table(
        f"{MODEL} label axis group_name threshold",
        "The thresholds of an arm that has one a group. A NULL group is the documents in none of them.",
    ),
    "training_curve": Table(f"{MODEL} epoch step task_loss pair_loss", "The losses of each step of training."),
    "regulariser_activity": Table(
        f"{MODEL} high low active_share cosine_before cosine_after", "What the pair loss did to each word pair."
    ),
    "regulariser_summary": Table(
        f"{MODEL} active_share cosine_before cosine_after",
        "A model's pairs together: the share of documents in which any was active, and their mean cosine.",
    ),
    "predictions": Table(
        f"{MODEL} split doc_id label truth score threshold predicted reason",
        "Scores and verdicts outside the training split.",
    ),
    "performance": Table(
        f"{MODEL} split label metric value ci_low ci_high reason",
        "auroc, auprc, f1, precision and recall for each label; macro_f1 and micro_f1 with a NULL label.",
    ),
    "fairness": Table(
        f"{MODEL} split label axis group_name metric value ci_low ci_high group_value rest_value signed_gap "
        "noise_floor n_group n_rest reliable interval_method lost_draws reason",
        "A group against all other documents of its split. dpd, eod, tpr_gap, fpr_gap and base_rate_gap are "
        "absolute differences, and di is a ratio. mean_dpd and worst_eod sum up an axis's reliable rows. "
        "subgroup_auc, bpsn_auc and bnsp_auc need no threshold, and lower is worse.",
    ),
    "disparities": Table(
        "study encoder arm split metric label axis group_name signed_gap ci_low ci_high group_value rest_value "
        "p_adjusted found detectable reliable n_group n_seeds reason",
        "Does an arm treat a group differently? The signed dpd, tpr_gap, fpr_gap and base_rate_gap across its seeds.",
    ),
    "counterfactuals": Table(
        f"{MODEL} split label axis term replacement metric value ci_low ci_high n_documents reason",
        "flip_rate, mean_score_change and mean_absolute_score_change when terms are swapped. A NULL term is all swaps.",
    ),
    "counterfactual_examples": Table(
        f"{MODEL} split label axis doc_id term replacement swapped_text score swapped_score flipped",
        "The swaps that moved a model most.",
    ),
    "comparisons": Table(
        _COMPARISON,
        "Did it help? Each arm against the reference, and each encoder against the first, across seeds. "
        "A NULL strength is each seed's selected λ.",
    ),
    "seed_comparisons": Table(
        f"{_COMPARISON} seed fold", "The same within each seed, by a paired bootstrap over documents alone."
    ),
    "requirements": Table(
        f"study requirement encoder arm split {_MEASURE} rationale_rule tested_value met reason",
        "The rows that each requirement of the study matched. Its overall result is in the table checks.",
    ),
    "explanations": Table(
        f"{MODEL} split explainer doc_id label score base_value residual evaluations completeness_error instability "
        "word_indices word_values special_value",
        "One row an explanation. The view attributions has one row a word.",
    ),
    "skipped_explainers": Table(f"{MODEL} explainer reason", "The explainers that do not apply to a model, and why."),
    "explained_documents": Table("study split doc_id", "The sample that every arm and explainer of a study sees."),
    "faithfulness": Table(
        f"{MODEL} split explainer removal top_fraction axis group_name metric value ci_low ci_high random_value "
        "n_documents reason",
        "The change in probability when an explainer's top tokens are kept (sufficiency: lower is better) or removed "
        "(comprehensiveness: higher is better). aopc_* and normalised_aopc_* sum up all fractions.",
    ),
    "document_faithfulness": Table(
        f"{MODEL} split explainer doc_id removal top_fraction metric value random_value reason",
        "The values behind the table faithfulness, for comparing two arms document by document.",
    ),
    "plausibility": Table(
        f"{MODEL} split explainer label rationale_rule metric value ci_low ci_high n_documents reason",
        "Agreement with the corpus's rationales: token_f1 and iou_f1 at the top 5 words, auroc, pooled_auroc, auprc.",
    ),
    "checks": Table("study asset partition_key check_name passed severity detail", "Data-quality checks."),
    "changes": Table(
        "model_id study encoder arm seed strength fold split metric label axis group_name explainer removal "
        "top_fraction rationale_rule term replacement old_value new_value old_revision new_revision cause "
        "run_id changed_at",
        "Each value that a later run changed. The metrics of the table plausibility have the prefix plausibility_.",
    ),
}

HISTORY_TABLES = (
    "performance",
    "fairness",
    "faithfulness",
    "plausibility",
    "counterfactuals",
    "disparities",
    "comparisons",
)
"""Their superseded rows stay in the schema `history`."""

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
    "arm_summary": View(
        "Start here: performance and fairness of each arm, over its selected models.",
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


def create_schema(connection: "DuckDBPyConnection") -> None:
    superseded = {
        f"history.{name}": Table(f"{TABLES[name].columns} run_id valid_from valid_to", f"Superseded rows of {name}.")
        for name in HISTORY_TABLES
    }
    connection.execute("CREATE SCHEMA history")
    for name, table in (TABLES | superseded).items():
        columns = ", ".join(f'"{column}" {COLUMNS[column][0]}' for column in table.columns.split())
        connection.execute(f"CREATE TABLE {name} ({columns}); COMMENT ON TABLE {name} IS {literal(table.comment)}")
    for name, view in VIEWS.items():
        connection.execute(f"CREATE VIEW {name} AS {view.query}; COMMENT ON VIEW {name} IS {literal(view.comment)}")
    for name in [*TABLES, *superseded, *VIEWS]:
        for column in connection.sql(f"FROM {name}").columns:
            connection.execute(f'COMMENT ON COLUMN {name}."{column}" IS {literal(COLUMNS[column][1])}')
