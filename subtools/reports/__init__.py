"""Results for people: text tables, plots and HTML pages."""
