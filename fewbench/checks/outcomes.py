"""How a check ends, other than by passing."""


class Fault(Exception):
    """What is wrong with the method, in its author's terms."""


class Skipped(Exception):
    """Why the check has nothing to say of this method."""
