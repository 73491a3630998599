"""Connections to SQLite or PostgreSQL, which run the same statements."""
