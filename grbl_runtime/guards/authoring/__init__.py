"""Drafting a constitution, and finding its faults."""
