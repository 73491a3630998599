"""The models that coalitions are evaluated against."""
