"""The audit: from labels, groups and predictions to gaps, comparisons, requirements and findings."""
