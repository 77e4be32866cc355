"""The record, read back: decisions and timelines."""
