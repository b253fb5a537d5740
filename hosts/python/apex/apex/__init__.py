"""The interface of NVIDIA Apex, on Kiln's kernels.

Subpackages load on first use, so `import apex` is enough for `apex.optimizers.FusedAdam`. Those that Kiln
lacks do not exist, so that callers' import guards work.
"""

import importlib
import pkgutil
from types import ModuleType

__all__ = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
