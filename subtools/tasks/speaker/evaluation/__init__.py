"""Measuring speaker models: trials, results, reports, and comparisons of runs."""
