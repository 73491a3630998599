"""What callers send and receive, as pydantic models."""
