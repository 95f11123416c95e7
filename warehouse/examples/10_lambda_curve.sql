-- What does λ do to F1 and to the mean gap?
SELECT study, encoder, arm, strength,
       avg(value) FILTER (metric = 'macro_f1') AS macro_f1, avg(value) FILTER (metric = 'mean_dpd') AS mean_dpd
FROM (FROM performance UNION ALL BY NAME FROM fairness)
WHERE split = 'test' AND strength IS NOT NULL
GROUP BY study, encoder, arm, strength
ORDER BY study, encoder, arm, strength;
