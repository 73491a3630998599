"""Value functions: from a model's output to a payoff."""
