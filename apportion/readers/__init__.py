"""From a log in any format to the one conversation type. Nothing outside this package knows a format.

Real logs mix formats: a Langfuse record holds LangChain messages, which hold Anthropic's blocks. So a
format's module only names its own keys, messages and blocks, and `record`, `messages` and `blocks` try them
all at each level.
"""
