"""Sessions on SQLite or PostgreSQL, which run the same statements."""
