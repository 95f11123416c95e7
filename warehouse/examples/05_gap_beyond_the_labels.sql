-- How much of each gap is already in the true labels, and how much would chance give?
SELECT model_id, split, label, axis, group_name, f.signed_gap AS predicted_gap, b.signed_gap AS true_gap, f.noise_floor
FROM fairness AS f JOIN fairness AS b USING (model_id, split, label, axis, group_name)
WHERE f.metric = 'dpd' AND b.metric = 'base_rate_gap' AND f.selected AND f.reliable
ORDER BY abs(f.signed_gap - b.signed_gap) DESC;
