"""The gated delta rule of flash-linear-attention 0.6.2, on Kiln's kernels. See docs/fla.md."""

import importlib.util
import sys
from pathlib import Path

from kiln._fla import PRIVATE_FOLDER, find_real

__version__ = "0.6.2+kiln"

# A real FLA in the same site-packages comes first on the path, but an editable or a system-wide one may not.
_real = find_real() if Path(__file__).parents[1].name == PRIVATE_FOLDER else None
if _real and _real.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_real)
    _real.loader.exec_module(sys.modules[__name__])
