"""Binaries that Windows refuses to run. Its own message names neither the file nor the way out."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from kiln._errors import FailedError

# The same as in support/os_windows.c.
ERRORS = {225, 226, 577, 1260, 4551, *range(4556, 4560), *range(4580, 4583)}


@contextlib.contextmanager
def explaining_blocks(file: str | os.PathLike[str]) -> Iterator[None]:
    """Goes around whatever loads or starts `file`."""
    try:
        yield
    except OSError as error:
        code = getattr(error, "winerror", None)
        if code not in ERRORS:
            raise
        raise FailedError(
            f"{file}: Windows blocked it, through Smart App Control, a policy or an antivirus "
            f"(error {code}). Installing it again will not help: "
            'see "If Windows blocks Kiln" in docs/windows.md'
        ) from error
