"""Whether one model is better than another, in performance, gaps and faithfulness."""
