"""The one error that all four packages raise, kept in the lowest of them."""


class InputError(Exception):
    """Something the user can fix. Shown as one message, with exit status 2."""
