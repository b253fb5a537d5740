"""Builds CUDA source for the emulator with g++, and prints the path of the result.

The emulator's NVRTC runs `compile.py OPTION...`, with each file's name and text on standard input,
separated by NULs; the first is the main file. Its nvJitLink runs `compile.py --link OBJECT...`. Results are
cached by content.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ["KILN_EMULATOR_CACHE"])
LANGUAGE = ["-std=c++17", "-w", "-fpermissive"]
CHECKS = "address,alignment,bounds,signed-integer-overflow,integer-divide-by-zero"
CODE = [
    *("-O0", "-g1", "-fPIC", "-pipe", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"),
    *("-fvisibility=hidden", f"-fsanitize={CHECKS}", "-fno-sanitize-recover=all"),
    "-fno-sanitize-address-use-after-scope",
]
LINK = ["-shared", "-nostdlib", "-lubsan", "-lm", "-lgcc", "-lc", f"-Wl,-T,{HERE / 'shared.ld'}"]

EXPORTED = '__attribute__((externally_visible, visibility("default")))'
NVIDIAS_HEADERS = ("cuda_fp16.h", "cub", "crt")  # mark the folders that g++ cannot read
GAP = r"(?:\s|^#.*$)*"  # line markers too
BOUNDS = r"__launch_bounds__\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
CLUSTER = r"__cluster_dims__\s*\(([^,)]*)[^)]*\)"
KERNEL = re.compile(
    rf'extern "C"{GAP}\{{?{GAP}__global__{GAP}void{GAP}(?:{BOUNDS}{GAP})?(?:{CLUSTER}{GAP})?(\w+){GAP}\(',
    re.MULTILINE,
)


def run(*arguments, **options):
    done = subprocess.run(["g++", *arguments], stdout=subprocess.PIPE, check=False, **options)
    if done.returncode:
        sys.exit(1)
    return done.stdout


def preprocess(files, options):
    flags = [option for option in options if option.startswith(("-D", "-U", "-I"))]
    flags = [flag for flag in flags if not any(Path(flag[2:], mark).exists() for mark in NVIDIAS_HEADERS)]
    architecture = re.findall(r"=(?:sm|compute)_(\d+)", " ".join(options))[-1]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            file = Path(folder, os.path.normpath("/" + name).lstrip("/"))
            twin = HERE / "twins" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(twin.read_bytes() if name.startswith("kiln/") and twin.is_file() else text)
        return run(
            *("-E", *LANGUAGE, "-nostdinc", "-I.", "-include", HERE / "include" / "builtins.cuh"),
            *(
                f"-D__CUDA_ARCH__={architecture}0",
                *flags,
                "-xc++",
                os.path.normpath("./" + next(iter(files))),
            ),
            cwd=folder,
        ).decode(errors="surrogateescape")


def as_host_code(text):
    """Rewrites what no macro can. Shared variables go to .noinit, where AddressSanitizer still pads them."""
    for bounds, cluster, name in dict.fromkeys(KERNEL.findall(text)):
        arguments = ", ".join(filter(None, [name, bounds]))
        text += (
            f'extern "C" {EXPORTED} const emulated_kernel '
            f"emulated_{name} = emulator::describe<{name}, {cluster or 1}>({arguments});\n"
        )
    # As on a GPU, threads share such a parameter. Copying 32 KB for each would take most of the time.
    text = re.sub(r"\b__grid_constant__\b([^,()<>]*?)(\w+\s*[,)])", r"\1&\2", text)
    text = re.sub(rf"{BOUNDS}|{CLUSTER}|\b__global__\b|\b__grid_constant__\b", "", text)
    text = re.sub(
        r"\bextern\s+__shared__\s+([^;]*?)(\w+)\s*(\[\s*\][^;]*);",
        r"static \1 (&\2)\3 = emulator::dynamic_shared();",
        text,
    )
    return re.sub(r"(\bstatic\s+)?\b__shared__\b", "static __attribute__((noinit))", text)


def names_as_code(options):
    """For nvrtcAddNameExpression. compiler.c says what becomes of these symbols."""
    names = [option.removeprefix("--name=") for option in options if option.startswith("--name=")]
    code = [
        f'extern "C" {EXPORTED} const emulated_kernel emulated_named_kernel = '
        f"emulator::describe<{name}, 1>({name});"
        for name in names[:1]
    ]
    code += [
        f"template <auto> __attribute__((used)) void lowered_name_{number}() {{}}\n"
        f"{EXPORTED} void (*lowered_use_{number})() = lowered_name_{number}<{name}>;"
        for number, name in enumerate(names)
    ]
    code += [
        f'extern "C" {EXPORTED} const size_t lowered_variable_{number}[] = '
        f"{{(size_t){name}, sizeof *{name}}};"
        for number, name in enumerate(names)
        if number and name.startswith("&")
    ]
    return "\n".join(["", *code, ""])


def cached(content, arguments):
    """The file that g++ makes from these arguments and this standard input."""
    key = repr(arguments).encode() + (HERE / "shared.ld").read_bytes() + content
    result = CACHE / hashlib.sha256(key).hexdigest()[:32]
    if not result.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = f"{result}.{os.getpid()}"
        run(*arguments, "-o", partial, input=content)
        os.replace(partial, result)
    return result


def compile_source(options):
    fields = sys.stdin.buffer.read().split(b"\0")[:-1]
    files = dict(zip(map(os.fsdecode, fields[::2]), fields[1::2]))
    files[next(iter(files))] += names_as_code(options).encode()
    code = as_host_code(preprocess(files, options)).encode(errors="surrogateescape")
    # AddressSanitizer pads a template's variables only if they have internal linkage.
    output = ["-c"] if "--relocatable-device-code=true" in options else ["-fwhole-program", *LINK]
    return cached(code, [*LANGUAGE, *CODE, "-xc++-cpp-output", "-", "-xnone", *output])


def link(objects):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        names = []
        for content in (Path(each).read_bytes() for each in objects):
            names.append(hashlib.sha256(content).hexdigest() + ".o")
            Path(names[-1]).write_bytes(content)
        return cached(b"", [*names, *LINK])


print(link(sys.argv[2:]) if sys.argv[1] == "--link" else compile_source(sys.argv[1:]), end="")
