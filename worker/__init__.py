"""The queue worker: claims a job, runs the engine, records the outcome."""
