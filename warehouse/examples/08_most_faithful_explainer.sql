-- Which explainer beats a random ranking by most?
SELECT study, encoder, arm, split, explainer, avg(value - random_value) AS gain_in_comprehensiveness
FROM faithfulness
WHERE selected AND axis IS NULL AND metric = 'aopc_signed_comprehensiveness' AND removal = 'delete'
    AND explainer <> 'random'
GROUP BY study, encoder, arm, split, explainer
ORDER BY study, encoder, arm, split, gain_in_comprehensiveness DESC;
