"""A study: many conversations under one config, each explained by an ordinary job."""
