"""Other toolkits' model files, of any task: finding them, and reading them without running their code."""
