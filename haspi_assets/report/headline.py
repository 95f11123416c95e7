"""The few rows that a run ends with."""

from typing import Any

from warehouse.home import Home
from warehouse.query import query

_HEADLINE = """
WITH summary AS (
    SELECT encoder, arm, split, max(n_seeds) AS models,
           avg(mean) FILTER (metric = 'auroc') AS auroc,
           any_value(mean) FILTER (metric = 'macro_f1') AS macro_f1,
           max(mean) FILTER (metric = 'mean_dpd') AS mean_dpd,
           max(mean) FILTER (metric = 'worst_eod') AS worst_eod
    FROM arm_summary WHERE study = $1 AND split <> 'validation' GROUP BY ALL
), words AS (
    SELECT encoder, arm, split, avg(value) AS token_f1 FROM plausibility
    WHERE study = $1 AND selected AND explainer = 'exact' AND rationale_rule = 'majority' AND metric = 'token_f1'
    GROUP BY ALL
)
SELECT * FROM summary LEFT JOIN words USING (encoder, arm, split) ORDER BY encoder, split <> 'test', split, arm
"""

_LARGEST_GAPS = """
SELECT f.split, f.label, f.axis || ': ' || f.group_name AS "group", f.n_group AS n,
       f.value AS dpd, format('{:.3f} to {:.3f}', f.ci_low, f.ci_high) AS "95% interval",
       f.noise_floor AS "by chance", base.value AS "in labels"
FROM fairness AS f JOIN fairness AS base USING (model_id, split, label, axis, group_name)
WHERE model_id = $1 AND f.metric = 'dpd' AND base.metric = 'base_rate_gap' AND f.reliable AND f.value IS NOT NULL
ORDER BY dpd DESC, 1, 2, 3 LIMIT 5
"""

_FAITHFULNESS = """
SELECT arm, split, explainer,
       avg(value) FILTER (metric = 'aopc_sufficiency') AS "sufficiency ↓",
       avg(value) FILTER (metric = 'aopc_comprehensiveness') AS "comprehensiveness ↑"
FROM faithfulness WHERE study = $1 AND encoder = $2 AND selected AND axis IS NULL AND removal = 'delete'
GROUP BY arm, split, explainer ORDER BY split <> 'test', split, arm, explainer = 'random', explainer
"""

_SKIPPED = """
SELECT explainer, reason, string_agg(DISTINCT arm, ', ' ORDER BY arm) AS arms
FROM skipped_explainers WHERE study = $1 GROUP BY ALL ORDER BY ALL
"""


def _rows(home: Home, sql: str, *parameters: str) -> list[dict[str, Any]]:
    with query(home, sql, parameters) as (columns, rows):
        rounded = ([round(value, 3) if isinstance(value, float) else value for value in row] for row in rows)
        return [dict(zip(columns, row, strict=True)) for row in rounded]


def headline(home: Home, study: str) -> list[dict[str, Any]]:
    """Each arm's means over seeds and labels. Of several axes, the least fair one is shown."""
    return _rows(home, _HEADLINE, study)


def largest_gaps(home: Home, model_id: str) -> list[dict[str, Any]]:
    return _rows(home, _LARGEST_GAPS, model_id)


def faithfulness_headline(home: Home, study: str, encoder: str) -> list[dict[str, Any]]:
    return _rows(home, _FAITHFULNESS, study, encoder)


def skipped_explainers(home: Home, study: str) -> list[dict[str, Any]]:
    return _rows(home, _SKIPPED, study)
