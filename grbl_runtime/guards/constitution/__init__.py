"""Loading a constitution, and which text is in force."""
