"""Rewrites a copy of CUDA source from nvcc's dialect into clang's. Every line stays where it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from kiln_build.errors import normal_name

_SKIPPED = (
    rb'//(?:\\\n|[^\n])*|/\*.*?\*/|R"(?P<mark>\w*)\(.*?\)(?P=mark)"'
    rb"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
)
_TOKEN = re.compile(
    rb"(?P<skipped>%s)|(?P<directive>^[ \t]*\#(?:\\\n|/\*.*?\*/|[^\n])*)|\d[\w']*|\w+|[{}();=:\]]" % _SKIPPED,
    re.DOTALL | re.MULTILINE,
)
_LONG = re.compile(
    _SKIPPED
    + rb"|long\s+(?:long|double)\b|(?P<long>long)\b"
    + rb"|(?:0[xX][\da-fA-F']+|\d[\d']*)[uU]?(?P<l>[lL])(?=[uU]?\b)|\.?\d[\w'.]*(?:(?<=[eE])[-+]\w*)?|\w+",
    re.DOTALL,
)


def _tokens(source: bytes) -> list[re.Match[bytes]]:
    return [token for token in _TOKEN.finditer(source) if not token["skipped"]]


def uses_word(source: bytes, word: bytes) -> bool:
    return word in source and any(token[0] == word for token in _tokens(source))


def for_both_compilers(source: bytes) -> bytes:
    """A project asks for __NVCC__ to learn whether a file is CUDA, but NVIDIA's headers must not see it.
    Some editors write <<< as << <, which nvcc takes."""
    source = re.sub(rb"\b__NVCC__\b", b"__CUDACC__", source)
    return re.sub(rb"(?<!operator)<\s*<\s*<([^;]+?)>\s*>\s*>(?=\s*(?:\\\s*)?\()", _tightened, source)


def _tightened(launch: re.Match[bytes]) -> bytes:
    return b"<<<" + launch[1] + b">>>" + b"\n" * (launch[0].count(b"\n") - launch[1].count(b"\n"))


def with_long_long(source: bytes) -> bytes:
    """On Linux int64_t is `long`, but under NVRTC it is `long long`. So `long` must change with it, or an
    overload or a specialization for `long` would be passed over in silence."""

    def widened(found: re.Match[bytes]) -> bytes:
        return found[0] + (b" long" if found["long"] else found["l"] or b"")

    return _LONG.sub(widened, source)


def mend(contents: dict[str, bytes], log: str) -> bool:
    """Drops each `static` that clang refused after a plain declaration. False if there is none."""
    is_mended = False
    for file, line in re.findall(
        r"^(.+?):(\d+):\d+: error: static declaration of .* follows non-static", log, re.MULTILINE
    ):
        name = normal_name(file)
        lines = contents.get(name, b"").split(b"\n")
        for index in reversed(range(max(int(line) - 3, 0), min(int(line), len(lines)))):
            lines[index], count = re.subn(rb"\bstatic\b", b"      ", lines[index], count=1)
            if count:
                contents[name], is_mended = b"\n".join(lines), True
                break
    return is_mended


def _is_device_only(head: list[bytes]) -> bool:
    """Whether the words before a brace are those of a function that the host cannot need."""
    start = next((index for index, word in enumerate(head) if word in (b"__global__", b"__device__")), None)
    if start is None or head[-1] not in (b")", b"const", b"noexcept"):
        return False
    if any(b"#" in word for word in head[start:]):  # a condition may take the mark away
        return False
    text = b" ".join(word for word in head if b"#" not in word)
    is_lambda = head[start - 1 : start] == [b"]"]
    has_initializers = b") :" in text
    is_needed = re.search(rb"\b(constexpr|auto)\b|(?i:host)", text)
    return head[start] == b"__global__" or not (is_lambda or has_initializers or is_needed)


def _end_of_body(tokens: list[re.Match[bytes]], start: int) -> int | None:
    """The closing brace's position, unless it depends on a condition."""
    depth, conditions = 0, []
    for index in range(start, len(tokens)):
        directive = re.match(rb"\s*#\s*(if|el|endif)", tokens[index][0])
        if directive and directive[1] == b"if":
            conditions.append(depth)
        elif directive and (
            not conditions or depth != (conditions.pop() if directive[1] == b"endif" else conditions[-1])
        ):
            return None
        depth += (tokens[index][0] == b"{") - (tokens[index][0] == b"}")
        if not depth:
            return None if conditions else index
    return None


def without_device_bodies(source: bytes) -> bytes:
    """The host pass needs only their heads. That saves time, and hides what clang would refuse."""
    return _without_bodies(source, _is_device_only, b"::kiln_body_is_for_the_device();")


def without_kernel_bodies(source: bytes, names: Collection[str]) -> bytes:
    """The same for the device pass, in the kernels of these names."""
    openings = {(name.encode(), b"(") for name in names}

    def is_named(head: list[bytes]) -> bool:
        return (
            b"__global__" in head and _is_device_only(head) and not openings.isdisjoint(zip(head, head[1:]))
        )

    return _without_bodies(source, is_named, b"")


def _without_bodies(source: bytes, is_needless: Callable[[list[bytes]], bool], instead: bytes) -> bytes:
    tokens, parts, copied, index = _tokens(source), [], 0, 0
    head: list[bytes] = []
    while index < len(tokens):
        word = tokens[index][0]
        end = _end_of_body(tokens, index) if word == b"{" and is_needless(head) else None
        if end:
            parts += [source[copied : tokens[index].end()], instead]
            copied = tokens[index].end()
            for token in tokens[index + 1 : end + 1]:
                if token is tokens[end] or re.match(rb"\s*#\s*(if|el|endif|define|undef)", token[0]):
                    parts += [b"\n" * source.count(b"\n", copied, token.start()), token[0]]
                    copied = token.end()
        head = [] if word in (b"{", b"}", b";") else [*head, word]
        index = (end or index) + 1
    return b"".join([*parts, source[copied:]])
