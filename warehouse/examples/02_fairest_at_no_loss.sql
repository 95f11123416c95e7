-- Which arm is fairest at no loss in F1? In a study with several arms, the reference always qualifies.
WITH no_loss AS (
    SELECT study, split, encoder, arm FROM comparisons
    WHERE metric = 'macro_f1' AND strength IS NULL AND arm <> reference AND non_inferior
    UNION
    SELECT study, split, reference_encoder, reference FROM comparisons WHERE arm <> reference
)
SELECT study, split, axis, encoder, arm, mean AS mean_dpd
FROM arm_summary AS s
WHERE metric = 'mean_dpd' AND mean IS NOT NULL
    AND (s.study, s.split, coalesce(s.encoder, ''), s.arm) IN (SELECT study, split, coalesce(encoder, ''), arm FROM no_loss)
QUALIFY rank() OVER (PARTITION BY study, split, axis ORDER BY mean) = 1
ORDER BY study, split, axis;
