-- Are some groups' documents explained less faithfully?
SELECT model_id, split, explainer, axis, group_name, value AS sufficiency, ci_low, ci_high, n_documents
FROM faithfulness
WHERE selected AND axis IS NOT NULL AND metric = 'aopc_sufficiency' AND removal = 'delete'
    AND explainer <> 'random' AND n_documents >= 10
ORDER BY model_id, explainer, sufficiency DESC;
