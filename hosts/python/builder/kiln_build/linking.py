"""Links objects with our runtime. The result needs neither libtorch, Python nor CUDA to load."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from kiln_build import headers, standard_libraries
from kiln_build.cache import cached
from kiln_build.errors import MANUAL, BuildError
from kiln_build.toolchain import LINUX, PACKAGE, Target, identity, zig

# What PyTorch's copies of NVIDIA's libraries can serve. Of the runtime, those are the functions that take no
# kernel, and whose types are the same in CUDA 12 and 13. runtime/launch.cpp asks for two under a prefix.
_FORWARDED = re.compile(
    r"(kiln_cuda|cu[A-Z]|cublas|cufft|curand|cusolver|cusparse)\w+"
    r"|cuda(Malloc\w*|Free\w*|Host\w+|Mem(cpy|set)(2D|3D|Peer)?(Async)?|Memcpy2D(To|From)Array(Async)?|MemGetInfo"
    r"|Stream(Create\w*|Destroy|Synchronize|Query|WaitEvent|IsCapturing|AddCallback|GetPriority)|LaunchHostFunc"
    r"|Event\w+|[GS]etDevice|GetDeviceCount|GetError(Name|String)|(Driver|Runtime)GetVersion|PointerGetAttributes"
    r"|Device(Synchronize|Reset|GetAttribute|[GS]et(Limit|CacheConfig)|GetStreamPriorityRange|\w+Peer\w*)"
    r"|CreateChannelDesc|(Create|Destroy)(Texture|Surface)Object|Ipc\w+|Profiler(Start|Stop))"
)
_PROVIDED = re.compile(
    r"(c10|torch|cuda|cublas|cufft|curand|cusolver|cusparse|python)\w*|m|dl|rt|pthread|gomp|stdc\+\+"
)
_ELF_FLAGS = "-shared -s --gc-sections --eh-frame-hdr -znow --no-undefined --as-needed --error-limit=0"
_DLL_FLAGS = """
    -lldmingw -dll -nodefaultlib -machine:x64 -brepro -noimplib -opt:ref -errorlimit:0
    -entry:DllMainCRTStartup -alternatename:__image_base__=__ImageBase
"""


def link_library(target: Target, inputs: Sequence[object], exports: Sequence[str], library: Path) -> None:
    """Raises BuildError, whose log names every undefined symbol."""
    if target is LINUX:
        script = library.with_name("exports.txt")
        script.write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
        tool = ["ld.lld", "-m", "elf_x86_64"]
        flags = [*_ELF_FLAGS.split(), f"--version-script={script}", f"--output={library}"]
    else:
        tool = ["lld-link"]
        flags = [*_DLL_FLAGS.split(), *(f"-export:{name}" for name in exports), f"-out:{library}"]
    # A file of arguments, since a large project's would not fit on Windows's command line.
    listing = library.with_name("link.txt")
    words = (str(word).replace("\\", "/") for word in (*flags, *inputs, *standard_libraries.files(target)))
    listing.write_text("\n".join(f'"{word}"' for word in words), "utf-8")
    zig(*tool, f"@{listing}")


def runtime_object(target: Target) -> Path:
    files = {each.name: each.read_bytes() for each in sorted((PACKAGE / "runtime").iterdir())}
    flags = [*headers.language_flags(target, False), "-std=gnu++17", "-O2"]

    def make(folder: Path) -> None:
        headers.write_files(folder, files)
        (folder / "all.cpp").write_text(
            "".join(f'#include "{name}"\n' for name in files if name.endswith(".cpp"))
        )
        first = headers.precompiled(flags, headers.first_headers(False, True))
        zig("clang", *flags, "-include-pch", first, "-c", "all.cpp", "-o", "runtime.o", cwd=folder)

    return cached("runtime", (identity(), flags, files), make) / "runtime.o"


def _jumps(names: Sequence[str], target: Target, folder: Path) -> Path:
    """An object in which each name jumps through its entry in kiln_imports. Until runtime/module.cpp has
    found the function, that leads to an error which names it."""
    register = "rdi" if target is LINUX else "rcx"
    code, table = [".text"], [".data", ".balign 8", ".globl kiln_imports", "kiln_imports:"]
    for number, name in enumerate(names):
        code += [f".globl {name}", f"{name}: jmp *entry{number}(%rip)"]
        code += [f"absent{number}: lea name{number}(%rip), %{register}", "jmp kiln_lacks_function"]
        table.append(f"entry{number}: .quad absent{number}, name{number}")
    texts = [f'name{number}: .asciz "{name.removeprefix("kiln_")}"' for number, name in enumerate(names)]
    (folder / "jumps.s").write_text("\n".join([*code, *table, ".quad 0, 0", *texts, ""]))
    zig(
        "clang", "--no-default-config", "-target", target.triple, "-c", "jumps.s", "-o", "jumps.o", cwd=folder
    )
    return folder / "jumps.o"


def _own_libraries(flags: Sequence[str], target: Target) -> list[Path]:
    """The files that a project's linker flags name, apart from those that need no linking here."""
    folders = [Path(found[1]) for flag in flags if (found := re.fullmatch(r"(?:-L|/LIBPATH:)(.+)", flag))]
    files = []
    for flag in flags:
        named = re.fullmatch(r"-l(.+)|([\w+]+)\.lib", flag)
        name = named and (named[1] or named[2])
        if name and not _PROVIDED.fullmatch(name):
            spellings = (
                [f"lib{name}.so", f"lib{name}.a"] if target is LINUX else [f"{name}.lib", f"lib{name}.a"]
            )
            files += [folder / each for folder in folders for each in spellings if (folder / each).is_file()][
                :1
            ]
        elif not named and Path(flag).is_file():
            files.append(Path(flag))
    return [file.absolute() for file in files]


def link(name: str, objects: dict[Path, Path], flags: Sequence[str], target: Target) -> Path:
    """`objects` maps each object to its source."""
    libraries = _own_libraries(flags, target)
    inputs = [*objects, runtime_object(target)]

    def make(folder: Path) -> None:
        entry = f"PyInit_{name}"
        exports = [
            "kiln_start",
            *[entry] * any(f"{entry}\0".encode() in each.read_bytes() for each in objects),
        ]
        forwarded: list[str] = []
        while True:
            try:
                return link_library(
                    target,
                    [*inputs, _jumps(forwarded, target, folder), *libraries],
                    exports,
                    folder / (name + target.suffix),
                )
            except BuildError as error:
                undefined = re.findall(r"undefined (?:hidden )?symbol: (.*)\n((?:>>>.*\n)*)", error.log)
                lacking = [(symbol, users) for symbol, users in undefined if not _FORWARDED.fullmatch(symbol)]
                if lacking:
                    raise _undefined(*lacking[0], objects, error.log) from None
                if forwarded or not undefined:
                    raise
                forwarded = sorted({symbol for symbol, _ in undefined})

    key = (name, inputs, [each.read_bytes() for each in libraries], Path(__file__).read_bytes())
    return cached("modules", key, make) / (name + target.suffix)


def _undefined(symbol: str, users: str, objects: dict[Path, Path], log: str) -> BuildError:
    source = next(
        (source for each, source in objects.items() if each.parent.name in users), Path("the extension")
    )
    word = re.split(r"[(<]", symbol)[0].split("::")[-1].split()[-1].encode()
    lines = source.read_bytes().split(b"\n") if source.is_file() else []
    line = next((f":{number}" for number, text in enumerate(lines, 1) if word in text), "")
    return BuildError(f"{source}{line}: neither Kiln nor the extension defines {symbol}. {MANUAL}", log)
