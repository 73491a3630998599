"""Many conversations under one config. Nothing here stores or runs a job, so command and service share it."""
