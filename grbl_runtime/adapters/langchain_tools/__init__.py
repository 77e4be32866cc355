"""Guarding langchain-core tools, for the LangChain adapter and for `functions.guard`. It needs no extra."""
