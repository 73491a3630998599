"""Cooperative games: estimands, estimators, the driver and its ledger."""
