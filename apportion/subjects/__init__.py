"""What can be explained: a conversation, a row of features, or a table of payoffs."""
