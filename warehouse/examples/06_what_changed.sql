-- What did each arm improve or worsen?
SELECT study, encoder, arm, reference, split, metric, label, group_name, explainer, delta, ci_low, ci_high, verdict
FROM comparisons
WHERE strength IS NULL AND verdict IN ('improved', 'worsened')
ORDER BY study, encoder, arm, verdict, p_adjusted;
