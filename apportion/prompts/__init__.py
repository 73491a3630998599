"""From a snapshot to players, and from a coalition back to a prompt."""
