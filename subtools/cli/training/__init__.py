"""The tools that make training examples, train a model and adapt one."""
