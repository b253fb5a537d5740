"""An exception for each status of the core."""


class KilnError(RuntimeError):
    """The base of Kiln's exceptions."""

    __module__ = "kiln"


class InvalidError(KilnError, ValueError):
    """An argument or a setting is wrong. Nothing was written."""

    __module__ = "kiln"


class UnsupportedError(KilnError, NotImplementedError):
    """The request is sound, but nothing here can serve it."""

    __module__ = "kiln"


class MissingError(KilnError, LookupError):
    """An op, a file, a GPU or a library was not found."""

    __module__ = "kiln"


class FailedError(KilnError):
    """The system, the compiler or the driver failed."""

    __module__ = "kiln"


BY_STATUS = (KilnError, InvalidError, UnsupportedError, MissingError, FailedError)
