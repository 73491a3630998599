"""The RQ worker: claims a job, runs the engine, commits its ledger and finishes it."""
