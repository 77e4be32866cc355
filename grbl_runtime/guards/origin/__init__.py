"""Where values came from, and who may vouch for them."""
