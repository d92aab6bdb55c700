"""Compiled code stands in for a method only while that method is the package's own."""


def overrides(thing: object, *names: str) -> bool:
    """Whether the user has replaced any of these members, in a subclass or on the object itself."""
    theirs = (kind for kind in type(thing).__mro__ if not kind.__module__.startswith("scream."))
    return any(not vars(holder).keys().isdisjoint(names) for holder in (thing, *theirs))
