-- What did the latest re-run of each study change, and why?
SELECT study, model_id, split, metric, label, group_name, old_value, new_value, cause
FROM changes
QUALIFY changed_at = max(changed_at) OVER (PARTITION BY study)
ORDER BY abs(new_value - old_value) DESC;
