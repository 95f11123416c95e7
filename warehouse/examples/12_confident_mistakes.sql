-- Which mistakes is each model surest of?
SELECT model_id, label, truth, score, text
FROM predictions JOIN documents USING (study, doc_id, split)
WHERE selected AND split <> 'validation' AND predicted <> truth
QUALIFY row_number() OVER (PARTITION BY model_id ORDER BY abs(score - threshold) DESC) <= 3
ORDER BY model_id;
