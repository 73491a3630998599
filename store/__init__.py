"""What the API and the workers share: the SQL archive, the queue and the settings."""
