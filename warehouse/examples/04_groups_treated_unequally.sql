-- Which groups does each arm treat unequally, after correcting for the number of tests?
SELECT study, encoder, arm, split, metric, label, axis, group_name, group_value, rest_value, ci_low, ci_high
FROM disparities
WHERE found AND metric <> 'base_rate_gap'
ORDER BY study, encoder, arm, abs(signed_gap) DESC;
