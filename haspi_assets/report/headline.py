"""The few rows that a run ends with."""

from typing import Any

from haspi_assets.metrics.gaps import SUMMARIES
from warehouse.home import Home
from warehouse.query import query

_HEADLINE = """
WITH summary AS (
    SELECT encoder, arm, split, max(n_seeds) AS models,
           avg(mean) FILTER (metric = 'auroc') AS auroc,
           -- With one label, "macro" would suggest a mean over its two classes.
           if(count(DISTINCT label) = 1, any_value(mean) FILTER (metric = 'macro_f1'), NULL) AS f1,
           if(count(DISTINCT label) > 1, any_value(mean) FILTER (metric = 'macro_f1'), NULL) AS macro_f1,
           any_value(mean) FILTER (metric = 'accuracy' AND label IS NULL) AS accuracy
    FROM arm_summary WHERE study = $1 AND split <> 'validation' GROUP BY encoder, arm, split
), words AS (
    SELECT encoder, arm, split, avg(value) AS token_f1, avg(random_value) AS "by chance" FROM plausibility
    WHERE study = $1 AND selected AND explainer = 'exact' AND rationale_rule = 'majority' AND metric = 'token_f1'
    GROUP BY ALL
)
SELECT * FROM summary LEFT JOIN words USING (encoder, arm, split) ORDER BY encoder, split <> 'test', split, arm
"""

_BY_AXIS = ", ".join(f"avg(value) FILTER (metric = '{name}') AS {name}" for name in (*SUMMARIES, "flip_rate"))
_FAIRNESS = f"""
SELECT arm, split, axis, {_BY_AXIS}
FROM (FROM fairness WHERE group_name IS NULL UNION ALL BY NAME FROM counterfactuals WHERE term IS NULL)
WHERE study = $1 AND encoder IS NOT DISTINCT FROM $2 AND selected AND value IS NOT NULL
GROUP BY arm, split, axis ORDER BY split <> 'test', split, axis, arm
"""

_FAITHFULNESS = """
SELECT arm, split, explainer,
       avg(value) FILTER (metric = 'aopc_sufficiency') AS "sufficiency ↓",
       avg(value) FILTER (metric = 'aopc_comprehensiveness') AS "comprehensiveness ↑"
FROM faithfulness
WHERE study = $1 AND encoder IS NOT DISTINCT FROM $2 AND selected AND axis IS NULL AND removal = 'delete'
GROUP BY arm, split, explainer ORDER BY split <> 'test', split, arm, explainer = 'random', explainer
"""

_CHANGES = """
SELECT *,
       concat_ws(' · ', arm, 'seed ' || seed, 'fold ' || fold, split, label, group_name, explainer, metric) AS measure
FROM changes WHERE study = $1 AND run_id = $2 AND old_value IS NOT NULL AND new_value IS NOT NULL
ORDER BY split = 'validation', verdict <> 'worsened', p_adjusted
"""
_WORDS_READ = "SELECT sum(n_words_read) / sum(n_words) AS share FROM truncation WHERE study = $1 AND encoder = $2"
_SKIPPED = """
SELECT explainer, reason, string_agg(DISTINCT arm, ', ' ORDER BY arm) AS arms
FROM skipped_explainers WHERE study = $1 GROUP BY ALL ORDER BY ALL
"""


def _rows(home: Home, sql: str, *parameters: str | None) -> list[dict[str, Any]]:
    with query(home, sql, parameters) as (columns, rows):
        rounded = ([round(value, 3) if isinstance(value, float) else value for value in row] for row in rows)
        return [dict(zip(columns, row, strict=True)) for row in rounded]


def headline(home: Home, study: str) -> list[dict[str, Any]]:
    """Each arm's means over seeds and labels."""
    return _rows(home, _HEADLINE, study)


def fairness_headline(home: Home, study: str, encoder: str | None) -> list[dict[str, Any]]:
    return _rows(home, _FAIRNESS, study, encoder)


def findings_of(home: Home, study: str) -> list[dict[str, Any]]:
    return _rows(home, "FROM findings WHERE study = $1 ORDER BY rank", study)


def faithfulness_headline(home: Home, study: str, encoder: str) -> list[dict[str, Any]]:
    return _rows(home, _FAITHFULNESS, study, encoder)


def skipped_explainers(home: Home, study: str) -> list[dict[str, Any]]:
    return _rows(home, _SKIPPED, study)


def changes_in_words(home: Home, study: str, run_id: str) -> str:
    """Whether what this run replaced really changed. Empty where no value did."""
    if not (rows := _rows(home, _CHANGES, study, run_id)):
        return ""
    if not (real := [row for row in rows if row["verdict"] in ("improved", "worsened", "changed")]):
        small = sum(row["verdict"] == "equivalent" for row in rows)
        return (
            f"Since the last run, {len(rows):,} values moved, and none is shown to have really changed: {small:,} stay "
            f"within their margin, and {len(rows) - small:,} are open. See the table changes."
        )
    named = [
        f"{row['measure']} {row['verdict']}, from {row['old_value']} to {row['new_value']} (95% interval of the change "
        f"{row['ci_low']} to {row['ci_high']})"
        for row in real[:3]
    ]
    more = f"; and {len(real) - 3:,} more in the table changes" * (len(real) > 3)
    moved = f"{len(real):,} of the {len(rows):,} values that moved"
    return f"Since the last run, {moved} really changed: {'; '.join(named)}{more}."


def words_read(home: Home, study: str, encoder: str | None) -> float | None:
    return _rows(home, _WORDS_READ, study, encoder)[0]["share"]
