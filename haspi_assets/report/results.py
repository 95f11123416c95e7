"""One study's results, read from the warehouse for the report."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from haspi_assets.metrics.findings.wording import Names
from warehouse.errors import InputError
from warehouse.home import Home
from warehouse.query import open_snapshot

_QUERIES = {
    "sizes": "SELECT split, count(*) AS documents FROM documents WHERE study = $1 GROUP BY ALL ORDER BY 2 DESC, 1",
    "models": """
        SELECT encoder, arm, any_value(encoder_revision) AS revision, count(*) AS models,
               string_agg(DISTINCT seed::VARCHAR, ', ' ORDER BY seed::VARCHAR) AS seeds,
               string_agg(strength::VARCHAR, ', ' ORDER BY seed::VARCHAR) FILTER (selected) AS strengths,
               any_value(intervention) AS intervention, bool_or(needs_groups) AS needs_groups
        FROM models WHERE study = $1 GROUP BY encoder, arm ORDER BY min(rowid)""",
    "performance": """
        SELECT encoder, arm, split, metric, avg(value) AS mean, stddev_samp(value) AS sd,
               min(ci_low) AS low, max(ci_high) AS high
        FROM (SELECT model_id, encoder, arm, split, metric, avg(value) AS value, avg(ci_low) AS ci_low,
                     avg(ci_high) AS ci_high
              FROM performance WHERE study = $1 AND selected AND split <> 'validation'
                  AND metric IN ('auroc', 'macro_f1') GROUP BY ALL)
        GROUP BY ALL""",
    "disparities": "FROM disparities WHERE study = $1",
    "words_read": """
        SELECT encoder, sum(n_words_read) / sum(n_words) AS share FROM truncation WHERE study = $1
        GROUP BY ALL HAVING share < 1 ORDER BY ALL""",
    "comparisons": "FROM comparisons WHERE study = $1 AND strength IS NULL",
    "faithfulness": """
        SELECT encoder, arm, split, explainer,
               avg(value) FILTER (metric = 'aopc_sufficiency') AS sufficiency,
               avg(random_value) FILTER (metric = 'aopc_sufficiency') AS random_sufficiency,
               avg(value) FILTER (metric = 'aopc_comprehensiveness') AS comprehensiveness,
               avg(random_value) FILTER (metric = 'aopc_comprehensiveness') AS random_comprehensiveness,
               any_value(error) AS error
        FROM faithfulness LEFT JOIN (
            SELECT coalesce(encoder, '') || arm AS own, split, explainer, median(error) AS error FROM explanations
            WHERE study = $1 AND selected GROUP BY ALL
        ) AS errors USING (split, explainer)
        WHERE study = $1 AND selected AND axis IS NULL AND removal = 'delete' AND explainer <> 'random'
            AND own = coalesce(encoder, '') || arm
        GROUP BY encoder, arm, split, explainer ORDER BY explainer <> 'exact', explainer""",
    "curves": """
        SELECT encoder, arm, strength, avg(value) AS mean, min(value) AS low, max(value) AS high,
               split || ' ' || metric || coalesce(', ' || axis, '') AS measure
        FROM (FROM performance UNION ALL BY NAME FROM fairness)
        WHERE study = $1 AND strength IS NOT NULL AND value IS NOT NULL
            AND (split, metric) IN (('validation', 'macro_f1'), ('test', 'macro_f1'), ('test', 'mean_dpd'))
        GROUP BY encoder, arm, strength, measure ORDER BY measure DESC""",
    "trade_off": """
        SELECT encoder, arm, explainer, sufficiency, mean_dpd FROM (
            SELECT model_id, encoder, arm, explainer, value AS sufficiency FROM faithfulness
            WHERE study = $1 AND selected AND split = 'test' AND axis IS NULL AND removal = 'delete'
                AND metric = 'aopc_sufficiency' AND explainer <> 'random'
        ) JOIN (
            SELECT model_id, max(value) AS mean_dpd FROM fairness
            WHERE study = $1 AND split = 'test' AND metric = 'mean_dpd' AND value IS NOT NULL GROUP BY model_id
        ) USING (model_id) ORDER BY explainer <> 'exact', explainer, model_id""",
    "counterfactuals": """
        SELECT encoder, arm, split, axis, avg(value) AS flip_rate, max(n_documents) AS documents FROM counterfactuals
        WHERE study = $1 AND metric = 'flip_rate' AND term IS NULL AND value IS NOT NULL GROUP BY ALL ORDER BY ALL""",
    "swaps": """
        SELECT encoder, arm, label, text, swapped_text, score, swapped_score
        FROM counterfactual_examples JOIN documents USING (study, doc_id) WHERE study = $1 AND flipped
        QUALIFY row_number() OVER (PARTITION BY encoder, arm ORDER BY abs(swapped_score - score) DESC, doc_id) = 1""",
    # The reference's most confident hit, false alarm and miss, as every arm explains them.
    "examples": """
        WITH shown AS (
            SELECT * FROM explanations JOIN predictions USING (model_id, split, doc_id, label)
            WHERE explanations.study = $1 AND explanations.selected AND explainer <> 'random' AND predicted IS NOT NULL
                AND truth IS NOT NULL
        ), chosen AS (
            SELECT doc_id, label FROM shown WHERE truth OR predicted
            QUALIFY row_number() OVER (
                PARTITION BY truth, predicted ORDER BY model_id <> $2, abs(score - threshold) DESC, doc_id, label) = 1
        )
        SELECT encoder, arm, explainer, doc_id, label, truth, predicted, score, words, word_indices, word_values, error
        FROM shown JOIN chosen USING (doc_id, label) JOIN document_words USING (study, doc_id)
        QUALIFY row_number() OVER (
            PARTITION BY encoder, arm, doc_id, label
            ORDER BY explainer <> 'exact', explainer, model_id <> $2, model_id) = 1
        ORDER BY doc_id, label""",
    "checks": """
        SELECT check_name, severity, count(*) AS cells, arg_min(asset, rowid) AS asset, arg_min(detail, rowid) AS detail
        FROM checks WHERE study = $1 AND NOT passed AND check_name <> 'requirement' GROUP BY ALL ORDER BY 2, 1""",
    "findings": "FROM findings WHERE study = $1 ORDER BY rank",
}


@dataclass(frozen=True)
class Results:
    manifest: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    """Those that have an arm have `model` too: its name in the report. The reference's rows come first."""

    @property
    def reference(self) -> str:
        return str(self.tables["models"]["model"].iloc[0])


def read_results(home: Home, study: str) -> Results:
    manifest = home.read_record(study, "manifest")
    models = [cell for cell in manifest.get("cells", []) if cell["is_model"] and cell["selected"]]
    if not models:
        raise InputError(f"The study {study} has no results in {home.path} yet. Run it first.")
    models.sort(key=lambda cell: cell["arm"] != manifest["reference"])
    with open_snapshot(home) as connection:
        return results_in(connection, manifest, models)


def results_in(connection: Any, manifest: dict[str, Any], models: list[dict[str, Any]]) -> Results:
    """`models` are the manifest's entries of the selected ones, the reference's first."""
    names = Names(cell["encoder"] for cell in models)
    order = list(dict.fromkeys(names.model(cell["arm"], cell["encoder"]) for cell in models))
    tables = {}
    for name, sql in _QUERIES.items():
        table = connection.execute(sql, [manifest["study"], models[0]["model_id"]][: 1 + ("$2" in sql)]).df()
        for column, (arm, encoder) in {
            "model": ("arm", "encoder"),
            "against": ("reference", "reference_encoder"),
        }.items():
            if arm in table and name != "findings":
                table[column] = [names.model(*pair) for pair in table[[arm, encoder]].to_numpy()]
        if "model" in table:
            table = table[table["model"].isin(order)]
            table = table.sort_values("model", key=lambda own: own.map(order.index), kind="stable")
        tables[name] = table
    return Results(manifest, tables)
