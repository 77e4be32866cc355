"""The runtime: the transactions that put a conversation's content, calls and results on the record."""
