"""What the API and the workers share: settings, the SQL record, the queue and the signed archive."""
