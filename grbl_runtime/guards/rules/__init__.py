"""Rules and limits, and the CEL expressions that they are written in."""
