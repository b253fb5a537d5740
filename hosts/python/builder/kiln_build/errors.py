"""The compiler's and the linker's complaints, as one clear error."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from kiln import FailedError

MANUAL = "docs/extensions.md lists what is out of reach"
_OURS = r"(?:at|c10|torch|caffe2|pybind11)\b[\w:]*"
_ERROR = re.compile(r"^(.+?):(\d+):\d+: (?:fatal )?(error|note): (.*)$", re.MULTILINE)


class BuildError(FailedError):
    """`log` holds all that the tool said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def _in_our_words(complaint: str) -> str:
    lacking = re.match(rf"no (?:member|type|template) named '(\w+)' in (?:namespace )?'({_OURS})", complaint)
    if lacking:
        return f"Kiln has no {lacking[2]}::{lacking[1]}. {MANUAL}"
    macro = re.match(r"use of undeclared identifier '((?:AT_|C10_|TORCH_|TH|Py)\w+)'", complaint)
    if macro:
        return f"Kiln has no {macro[1]}. {MANUAL}"
    if library := re.match(r"'(cublas|cufft|curand|cusolver|cusparse)\w*\.h' file not found", complaint):
        return f"{complaint}: pip install nvidia-{library[1]}"
    if re.match(r"(unknown type name|use of undeclared identifier) 'cublas", complaint, re.IGNORECASE):
        return f"{complaint}. Its header comes with: pip install nvidia-cublas"
    if "CppTypeToScalarType<long>" in complaint:
        return "long has 32 bits on Windows, so it cannot stand for an int64 tensor's elements. Write int64_t"
    return complaint


def compile_error(log: str, user_files: Mapping[str, Path]) -> BuildError:
    """The first error, at the innermost place in the user's own files that led to it."""
    messages = _ERROR.findall(log)
    errors = [index for index, message in enumerate(messages) if message[2] == "error"]
    if not errors:
        return BuildError(log.strip(), log)
    first = messages[errors[0] : [*errors, len(messages)][1]]
    paths = [user_files.get(normal_name(file)) for file, *_ in first]
    path, line = next(((path, each[1]) for path, each in zip(paths, first) if path), first[0][:2])
    lines = Path(path).read_text("utf-8", "replace").split("\n") if Path(path).is_file() else []
    quoted = "".join(f"\n    {text.strip()}" for text in lines[int(line) - 1 : int(line)])
    return BuildError(f"{path}:{line}: {_in_our_words(first[0][3])}{quoted}", log)


def normal_name(name: str) -> str:
    """A file's name in clang's log, as it is among the sources."""
    return posixpath.normpath(name.replace("\\", "/"))
