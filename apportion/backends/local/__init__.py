"""The `transformers` backend: a causal language model run inside the worker."""
