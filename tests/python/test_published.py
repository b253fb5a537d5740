"""published.txt lists what later releases must keep: names, arguments, registered ops and checkpoint keys.

A line may be added, or gain an optional argument. Running this file prints the list.
"""

import ast
import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import torch

HOSTS = Path(__file__).resolve().parents[2] / "hosts" / "python"


def module_names():
    roots = {project.parent: "**/*.py" for project in HOSTS.glob("*/pyproject.toml")}
    del roots[HOSTS / "builder"]  # kiln.extension and the command are its public face
    for root, pattern in {**roots, HOSTS: "kiln/**/*.py"}.items():
        for file in root.glob(pattern):
            yield ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


OURS = set(module_names())


def is_public(name):
    return not any(part.startswith("_") for part in name.split("."))


def arguments(function):
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(plain)))  # a default that is a function


def members(kind):
    """The methods and attributes that our own classes give it."""
    if issubclass(kind, enum.Enum):
        yield from (f".{member.name} = {member.value}" for member in kind)
        return
    for name in {name for base in kind.__mro__ if base.__module__ in OURS for name in vars(base)}:
        member = getattr(kind, name)
        if name in ("__init__", "__call__"):
            yield ("" if name == "__init__" else f".{name}") + arguments(member)
        elif is_public(name) and name != "backward":  # which only autograd calls
            yield f".{name}" + (arguments(member) if inspect.isfunction(member) else "")


def own_names(module):
    """Those in `__all__`, and whatever else it defines, rather than imports, without an underscore."""
    names = {*getattr(module, "__all__", ()), *(["open"] if module.__name__ == "kiln" else [])}
    for node in ast.parse(Path(module.__file__).read_text()).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            names.update(map(ast.unparse, getattr(node, "targets", None) or [node.target]))
    return sorted(filter(is_public, names))


def names():
    described = set()
    for module in map(importlib.import_module, sorted(filter(is_public, OURS))):
        for name in own_names(module):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if not callable(value) or getattr(value, "__module__", None) not in OURS or value in described:
                yield path
                continue
            described.add(value)
            details = [*members(value)] if inspect.isclass(value) else [arguments(value)]
            yield from (path + detail for detail in details or [""])


def registered_ops():
    """Exported programs hold their names."""
    schemas = map(str, torch._C._jit_get_all_schemas())
    return [schema for schema in schemas if schema.startswith(("kiln::", "DaoAILab::"))]


def checkpoint_keys():
    optimizers = importlib.import_module("apex.optimizers")
    masters = {
        "FusedAdam": {"capturable": True, "master_weights": True},
        "FusedMixedPrecisionLamb": {"reduced_precision_dtype": torch.half},
    }
    for name in optimizers.__all__:
        param = torch.ones(1, dtype=torch.half, requires_grad=True)
        param.grad = torch.ones_like(param)
        optimizer = getattr(optimizers, name)([param], lr=0.1, **masters.get(name, {}))
        optimizer.step()
        saved = optimizer.state_dict()
        yield f"checkpoint of {name}: {sorted(saved['param_groups'][0])} {sorted(saved['state'][0])}"


def published():
    return [*sorted(names()), *sorted(registered_ops()), *checkpoint_keys()]


def test_nothing_is_published_or_withdrawn_by_accident():
    """In a new process, since other tests register ops."""
    found = subprocess.check_output([sys.executable, __file__], text=True)
    assert found.splitlines() == Path(__file__).with_name("published.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*published(), sep="\n")
