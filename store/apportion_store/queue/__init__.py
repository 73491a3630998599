"""A job's way from submission to its one final state."""
