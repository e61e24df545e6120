"""Error rates of verification and retrieval, their confidence intervals, and paired tests."""
