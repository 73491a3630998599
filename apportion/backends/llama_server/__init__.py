"""Scoring on llama.cpp's server, which tokenizes for us and keeps its prompt cache."""
