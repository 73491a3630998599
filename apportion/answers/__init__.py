"""The answer that is explained: its visible part, its tool calls and its claims."""
