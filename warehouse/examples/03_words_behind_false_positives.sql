-- Which words drive a group's false positives? For one group, add: AND m.group_name = '...'
WITH pushes AS (
    SELECT a.study, a.encoder, a.arm, split, label, m.axis, m.group_name, a.term,
           count(DISTINCT doc_id) AS documents, sum(a.value) / any_value(n_seeds) AS total_push
    FROM attributions AS a
    JOIN predictions AS p USING (model_id, split, doc_id, label)
    JOIN memberships AS m USING (doc_id)
    JOIN (SELECT model_id, count(*) OVER (PARTITION BY study, encoder, arm, fold) AS n_seeds FROM models WHERE selected)
        USING (model_id)
    WHERE m.study = a.study AND p.predicted AND NOT p.truth AND a.explainer = 'exact' AND a.term <> ''
    GROUP BY ALL
)
SELECT * FROM pushes
QUALIFY row_number() OVER (PARTITION BY study, encoder, arm, split, label, axis, group_name ORDER BY total_push DESC) <= 5
ORDER BY study, encoder, arm, split, label, axis, group_name, total_push DESC;
