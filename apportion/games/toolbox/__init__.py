"""The parts that estimators are composed from."""
