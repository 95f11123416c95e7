-- Which texts get another verdict when only an identity term is swapped?
SELECT model_id, label, term, replacement, score, swapped_score, swapped_text
FROM counterfactual_examples
WHERE flipped
ORDER BY abs(swapped_score - score) DESC
LIMIT 20;
