"""How a helper says that a person should decide."""


class Uncertain(ValueError):
    """The input may be valid and harmless, but the helper cannot tell. A rule on calls then asks, and does not deny."""
