-- Which words drive a group's false positives? For one group, add: AND m.group_name = '...'
SELECT a.study, a.arm, m.axis, m.group_name, a.term, count(DISTINCT a.doc_id) AS documents,
       sum(a.value) / count(DISTINCT a.model_id) AS total_push
FROM attributions AS a
JOIN predictions AS p USING (model_id, split, doc_id, label)
JOIN memberships AS m ON m.study = a.study AND m.doc_id = a.doc_id
WHERE p.predicted AND NOT p.truth AND a.selected AND a.explainer = 'exact' AND a.term <> ''
GROUP BY a.study, a.arm, m.axis, m.group_name, a.term
QUALIFY row_number() OVER (PARTITION BY a.study, a.arm, m.axis, m.group_name ORDER BY total_push DESC) <= 5
ORDER BY a.study, a.arm, m.axis, m.group_name, total_push DESC;
