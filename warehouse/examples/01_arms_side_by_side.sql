-- How well does each arm classify?
SELECT study, encoder, arm, split, metric, label, mean, sd, n_seeds
FROM arm_summary
WHERE metric IN ('auroc', 'macro_f1') AND split <> 'validation'
ORDER BY study, split, metric, label, mean DESC;
