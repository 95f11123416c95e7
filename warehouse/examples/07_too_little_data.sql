-- Where is there too little data to say, and how large a change would have shown?
SELECT study, encoder, arm, split, metric, label, axis, group_name, delta, detectable
FROM comparisons
WHERE strength IS NULL AND verdict = 'inconclusive' AND metric = 'dpd' AND delta IS NOT NULL
ORDER BY detectable DESC;
