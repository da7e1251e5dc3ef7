"""Replace private attributes, failing loudly where a release has moved one."""


def replace(owner: object, name: str, value: object) -> None:
    # A bare setattr would add an attribute that nothing reads.
    if not hasattr(owner, name):
        raise AttributeError(f"the private API {getattr(owner, '__name__', owner)}.{name} has moved")
    setattr(owner, name, value)
