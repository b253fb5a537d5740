"""The C and C++ runtimes of each system, from the source in the ziglang wheel.

kiln-build's wheel carries them, since zig cannot build them under Wine. A checkout builds them.
"""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import tempfile
from pathlib import Path

from kiln_build.cache import cached
from kiln_build.toolchain import LINUX, PACKAGE, Target, zig, zig_folder

# Clang's driver edits its own command by these rules. Most of MinGW's time would go into the headers of
# vector instructions, and into libsrc, which is about COM and sockets.
_SHORTCUTS = "# +-D__X86INTRIN_H +-D__IMMINTRIN_H +-DWIN32_LEAN_AND_MEAN s/.*mingw.libsrc.*c$/empty.c/"

_CXX_FLAGS = """
    -std=c++23 -O1 -w -ffunction-sections -fdata-sections -fvisibility=hidden -DNDEBUG
    -D_LIBCPP_BUILDING_LIBRARY -D_LIBCXXABI_BUILDING_LIBRARY -DLIBC_NAMESPACE=__llvm_libc_common_utils
    -DHAVE___CXA_THREAD_ATEXIT_IMPL -D_LIBCPP_SHARED_PTR_DEFINE_LEGACY_INLINE_FUNCTIONS -D_CRT_RAND_S
    -D_LIBCPP_ENABLE_CXX20_REMOVED_UNCAUGHT_EXCEPTION -DNOMINMAX -DWIN32_LEAN_AND_MEAN
    -DLIBCXX_BUILDING_LIBCXXABI
"""

# Alternatives to other files, and then what only programs built with older headers call.
_LEFT_OUT = {"cxa_noexception", "stdlib_new_delete", "int128_builtins"}
_LEFT_OUT |= {"condition_variable_destructor", "mutex_destructor"}


def _build_c(target: Target, folder: Path) -> None:
    """zig builds them for a link, whose command names them. The unwinder cannot take the shortcuts."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "empty.c").touch()
        settings = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": name, "ZIG_LOCAL_CACHE_DIR": name}
        link = ("cc", "-target", target.zig_triple, "-O2", "-s", "-shared", "empty.c", "-o", "empty")
        zig(*link, cwd=scratch, env={**settings, "CCC_OVERRIDE_OPTIONS": _SHORTCUTS})
        log = zig(*link, "-lunwind", cwd=scratch, env={**settings, "ZIG_VERBOSE_LINK": "1"})
        command = [line for line in log.splitlines() if line.startswith(("ld.lld", "lld-link"))][-1]
        inputs = [scratch / word for word in command.split() if os.path.isfile(scratch / word)]
        for number, library in enumerate((each for each in inputs if each.stem != "empty"), 1):
            shutil.copyfile(library, folder / f"{number:02}-{library.name}")


def _build_cxx(target: Target, folder: Path) -> None:
    """Files compile together, which takes a third of the time that zig's own build does."""
    lib = zig_folder() / "lib"
    parts = ["", "filesystem", "ryu", *(["support/win32"] if target is not LINUX else [])]
    left_out = _LEFT_OUT | (set() if target is LINUX else {"cxa_thread_atexit"})  # MinGW has its own
    alone = lib / "libcxx/src/error_category.cpp"  # it declares its class in another way
    groups = {
        "libcxx": {file for part in parts for file in (lib / "libcxx/src" / part).glob("*.cpp")} - {alone},
        "libcxxabi": set((lib / "libcxxabi/src").glob("*.cpp")),
        alone.stem: {alone},
    }
    flags = [*target.flags(), *_CXX_FLAGS.split(), f"-I{lib / 'libcxx/src'}", f"-I{lib / 'libcxx/libc'}"]
    for name, group in groups.items():
        source = folder / f"{name}.cpp"
        lines = [f'#include "{each}"\n' for each in sorted(group) if each.stem not in left_out]
        source.write_text("".join(lines), "utf-8")
        zig("clang", *flags, "-c", source, "-o", folder / f"00-{name}.o")
        source.unlink()


def build(target: Target, folder: Path) -> None:
    _build_cxx(target, folder)
    _build_c(target, folder)


def files(target: Target) -> list[Path]:
    """In the order of linking."""
    folder = PACKAGE / "libraries" / target.name
    if not folder.is_dir():
        key = (target, importlib.metadata.version("ziglang"), Path(__file__).read_bytes())
        folder = cached("libraries", key, lambda folder: build(target, folder))
    return sorted(folder.glob("[0-9]*"))
