"""What a result says beside the values."""
