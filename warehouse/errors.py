"""The one error that all four packages raise, kept in the lowest of them."""


class InputError(Exception):
    """The data or the settings are wrong, and the message says how. The command exits with status 2.

    Example:
        >>> from haspi_assets import InputError, audit
        >>> try:
        ...     audit("absent.csv", truth="label", predicted="score", groups="community")
        ... except InputError as error:
        ...     print(error)
        There is no file absent.csv.
    """
