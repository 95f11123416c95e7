"""Views that rebuild the result tables of two publications from a user's own runs: a comment and a query each."""

_AGAINST_REFERENCE = "strength IS NULL AND reference <> arm"

PUBLISHED_TABLES = {
    "haspi_results": (
        "The benchmark table of haspi (Kietreiber): AUROC, and agreement with rationales. It used the rule majority.",
        """
        WITH ranking AS (
            SELECT study, encoder, arm, avg(value) FILTER (split = 'validation') AS validation_auroc,
                   avg(value) FILTER (split = 'test') AS test_auroc
            FROM performance WHERE selected AND metric = 'auroc' GROUP BY study, encoder, arm
        ), words AS (
            SELECT study, encoder, arm, explainer, rationale_rule,
                   avg(value) FILTER (metric = 'auroc') AS word_auroc,
                   avg(value) FILTER (metric = 'auprc') AS word_auprc,
                   avg(value) FILTER (metric = 'token_f1') AS token_f1,
                   avg(value) FILTER (metric = 'iou_f1') AS iou_f1
            FROM plausibility WHERE selected GROUP BY study, encoder, arm, explainer, rationale_rule
        )
        SELECT * FROM ranking LEFT JOIN words USING (study, encoder, arm)
        """,
    ),
    "scm_results": (
        "Performance and faithfulness as in El Kacemi et al.: mean ± sd over seeds, and the change from the reference.",
        f"""
        WITH means AS (
            SELECT study, encoder, arm, split, metric, explainer, removal, top_fraction,
                   avg(value) AS mean, stddev_samp(value) AS sd, count(value)::INTEGER AS n_seeds
            FROM (SELECT * FROM performance UNION ALL BY NAME SELECT * FROM faithfulness)
            WHERE selected AND axis IS NULL AND split <> 'validation'
                AND metric IN ('macro_f1', 'micro_f1', 'sufficiency', 'comprehensiveness')
            GROUP BY study, encoder, arm, split, metric, explainer, removal, top_fraction
        ), paired AS (
            SELECT study, encoder, arm, split, metric, explainer, removal, top_fraction, avg(delta) AS mean_delta,
                   count(*) FILTER (CASE WHEN higher_is_better THEN delta < 0 ELSE delta > 0 END)::INTEGER
                       AS seeds_worse
            FROM seed_comparisons WHERE {_AGAINST_REFERENCE}
            GROUP BY study, encoder, arm, split, metric, explainer, removal, top_fraction
        )
        SELECT means.*, mean_delta, seeds_worse FROM means LEFT JOIN paired
            ON (means.study, means.encoder, means.arm, means.split, means.metric,
                means.explainer, means.removal, means.top_fraction)
            IS NOT DISTINCT FROM (paired.study, paired.encoder, paired.arm, paired.split, paired.metric,
                                  paired.explainer, paired.removal, paired.top_fraction)
        """,
    ),
    "scm_fairness": (
        "Fairness as in El Kacemi et al.: DI, the mean change in DPD, and how many of its intervals hold 0.",
        f"""
        WITH impact AS (
            SELECT study, encoder, arm, split, axis, avg(di) AS mean_di, stddev_samp(di) AS sd_di
            FROM (
                SELECT study, encoder, arm, split, axis, avg(value) AS di FROM fairness
                WHERE selected AND reliable AND metric = 'di' GROUP BY study, encoder, arm, split, axis, model_id
            ) GROUP BY study, encoder, arm, split, axis
        ), paired AS (
            SELECT study, encoder, arm, split, axis, avg(delta) AS mean_delta,
                   count(*) / greatest(count(DISTINCT seed), 1) AS n_reliable,
                   count(*) FILTER (ci_low <= 0 AND ci_high >= 0) / greatest(count(DISTINCT seed), 1) AS n_holding_zero
            FROM seed_comparisons WHERE {_AGAINST_REFERENCE} AND metric = 'dpd' AND reliable AND delta IS NOT NULL
            GROUP BY study, encoder, arm, split, axis
        )
        SELECT impact.*, mean_delta, n_reliable, n_holding_zero FROM impact LEFT JOIN paired
            ON (impact.study, impact.encoder, impact.arm, impact.split, impact.axis)
            IS NOT DISTINCT FROM (paired.study, paired.encoder, paired.arm, paired.split, paired.axis)
        """,
    ),
}
