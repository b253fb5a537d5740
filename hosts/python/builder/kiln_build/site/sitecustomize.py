"""`kiln with` puts this folder on PYTHONPATH. Each Python that starts then waits for an import of
torch.utils.cpp_extension, and has Kiln serve it. Nothing else is imported before that."""

import importlib.machinery
import importlib.util
import os
import sys


class _Watcher:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        spec = (
            importlib.machinery.PathFinder.find_spec(name, path)
            if name == "torch.utils.cpp_extension"
            else None
        )
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_serve(module):  # type: ignore[no-untyped-def]
                execute(module)
                importlib.import_module("kiln_build.serving").serve(module)

            spec.loader.exec_module = execute_and_serve  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Watcher())

# The system or the user may have a sitecustomize too, which this one hides.
_here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
