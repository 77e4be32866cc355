"""The names under which people act on the record."""

from unicodedata import normalize

from grbl_runtime.errors import UsageError


def named(by: object) -> str:
    """The name of whoever takes an action. Raises UsageError if there is none."""
    if not (isinstance(by, str) and by.strip() and by.isprintable() and len(by) <= 200):
        raise UsageError("This goes on the record under a person's name: give `by`, in 1 to 200 printable characters.")
    return by.strip()


def same_person(one: str | None, other: str | None) -> bool:
    """Are these one name, whatever their case and spacing?"""
    return one is not None and other is not None and canonical_name(one) == canonical_name(other)


def canonical_name(name: str) -> str:
    """One spelling for all the ways of writing a name."""
    return " ".join(normalize("NFKC", name).casefold().split())
