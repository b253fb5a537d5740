"""The device side of one source file of a built extension: its kernels and its variables.

The builder describes the file in compressed JSON, which stays readable by every later release:

    files      maps names to texts; the first is the main file
    folders    the include folders, as prefixes of those names
    options    NVRTC's
    kernels    maps mangled names to {"name", "expression", "sizes"}: the bytes of each parameter on the host.
               A kernel with no expression is in `ptx`
    variables  maps mangled names to {"name", "expression", "on_host"}: whether host code uses it
    ptx        what clang compiled, or null
    later_ptx  if present, maps architectures such as "80" to what serves from them on
"""

from __future__ import annotations

import ctypes
import json
import re
import threading
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from kiln import _abi, _runtime
from kiln._errors import FailedError, KilnError, UnsupportedError
from kiln._native import APPEND_TO_LIST, api, check
from kiln.extension._libraries import library_function

Memory = tuple[int, int]  # an address on the GPU, and a size

# The parameters' sizes come back in the mangled name of kiln_sizes. Among overloads, their count chooses.
_MAIN = """\
#include <cuda_runtime.h>
__global__ void kiln_home() {{}}
{first}#include <{file}>
#line 1 "kiln"
template <int...> __device__ char kiln_sizes = 0;
template <{types}> struct kiln_choice {{ void (*kiln_chosen)({parameters}); char *kiln_described; }};
template <{types}>
__device__ constexpr kiln_choice<{parameters}> kiln_choose(void (*kiln_given)({parameters})) {{
    return {{kiln_given, &kiln_sizes<{sizes}>}};
}}
constexpr auto kiln_kernel = kiln_choose({expression}).kiln_chosen;
constexpr char *kiln_description = kiln_choose({expression}).kiln_described;
"""

# As functions that nothing calls, kernels are instantiated and then dropped, which takes little time.
_AS_FUNCTIONS = "".join(
    f"#undef {name.partition('(')[0]}\n#define {name} {meaning}\n"
    for name, meaning in {
        "__global__": "__device__",
        "__launch_bounds__(...)": "",
        "__cluster_dims__(...)": "",
        "__maxnreg__(...)": "",
        "__grid_constant__": "",
    }.items()
)
_SIZES_OF = """\
template <int...> struct kiln_list {{}};
template <{types}> __device__ kiln_list<{sizes}> kiln_sizes_of(void (*)({parameters})) {{ return {{}}; }}
"""
_USE = "__device__ kiln_list<{host}> kiln_host_sizes{number}() {{ return kiln_sizes_of({expression}); }}\n"
_HOME = {"name": "variable", "expression": "kiln_home", "sizes": []}


def _signature(count: int) -> dict[str, str]:
    """What the templates above need for a kernel with so many parameters."""
    types = [f"kiln_T{index}" for index in range(count)]
    return {
        "types": ", ".join(f"class {each}" for each in types) or "int = 0",
        "parameters": ", ".join(types),
        "sizes": ", ".join(f"sizeof({each})" for each in types),
    }


def _packed(strings: Iterable[str]) -> bytes:
    return "".join(f"{each}\0" for each in strings).encode()


def _call(op_name: str, frame: _abi.Frame, *arguments: str | bytes) -> list[_runtime.Row]:
    """Calls an op of plugins/extension, whose last parameter receives rows."""
    rows: list[_runtime.Row] = []
    receiver = _abi.Callback(APPEND_TO_LIST, id(rows))
    data = [each.encode() if isinstance(each, str) else each for each in arguments]
    kinds = [_abi.KINDS.index("string" if isinstance(each, str) else "bytes") for each in arguments]
    values = [_abi.Value(kind, len(each), each) for kind, each in zip(kinds, data)]
    values.append(_abi.Value(_abi.KINDS.index("callback"), 0, ctypes.addressof(receiver)))
    op = ctypes.c_void_p()
    check(api.find_op(_runtime.current(), op_name.encode(), op))
    check(api.call(op, (_abi.Value * len(values))(*values), len(values), frame))
    return rows


def _frame(device_type: int, index: int = 0, architecture: int = 0) -> _abi.Frame:
    flags = _abi.PREPARE if architecture else 0
    return _abi.Frame(ctypes.sizeof(_abi.Frame), flags, (device_type, index), architecture=architecture)


def _driver(name: str, *arguments: object) -> None:
    address = library_function(name)
    result = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))(address)(*arguments)
    if result:
        raise FailedError(f"{name} failed with CUDA error {result} on a kernel that clang compiled")


def _architecture(gpu: int) -> int:
    major, minor = ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
        _driver("cuDeviceGetAttribute", ctypes.byref(value), attribute, gpu)
    return 10 * major.value + minor.value


class Unit:
    def __init__(self, description: bytes | dict[str, Any]) -> None:
        self.about = (
            description if isinstance(description, dict) else json.loads(zlib.decompress(description))
        )
        self.file = next(iter(self.about["files"]))
        self._lock = threading.RLock()
        self._homes: dict[tuple[str, int], Memory] = {}
        self._modules: dict[int, ctypes.c_void_p] = {}

    def _slice(self, roots: str) -> tuple[dict[str, str], dict[str, bool]]:
        """The files, and whether each variable that must have one value for the whole file is writable."""
        macros = [option[2:].replace("=", " ", 1) for option in self.about["options"] if option[:2] == "-D"]
        rows = _call(
            "extension.slice",
            _frame(_abi.CPU),
            _packed(part for pair in self.about["files"].items() for part in pair),
            _packed(self.about["folders"]),
            "".join(f"#define {macro}\n" for macro in ["C10_HOST __host__", *macros]),
            roots,
        )
        shared = {}
        for row in filter(lambda row: "variable" in row, rows):
            known = [each for each in self.about["variables"].values() if each["name"] == row["variable"]]
            for each in known or [{"expression": row["variable"], "on_host": False}]:
                if row["writable"] or each["on_host"]:
                    shared[each["expression"]] = row["writable"]
        return {row["file"]: row["text"] for row in rows if "file" in row}, shared

    def _compile(
        self,
        kernel: dict[str, Any],
        files: dict[str, str],
        variables: Iterable[str],
        frame: _abi.Frame,
        first: str = "",
        last: str = "",
    ) -> list[Memory]:
        """The kernel's CUfunction, then its own copy of each variable."""
        main = _MAIN.format(
            # PyTorch's headers bring this one with them, and a condition on its macro would fail in silence.
            first="#include <cuda.h>\n" * any("CUDA_VERSION" in text for text in files.values()) + first,
            file=next(iter(files)),
            expression=kernel["expression"],
            **_signature(len(kernel["sizes"])),
        )
        try:
            function, description, *copies = _call(
                "extension.compile",
                frame,
                kernel["name"],
                _packed(
                    ["kiln-files/main.cu", main + last, *(part for pair in files.items() for part in pair)]
                ),
                _packed([*self.about["options"], "--device-as-default-execution-space"]),
                _packed(["kiln_kernel", "kiln_description", *(f"&{each}" for each in variables)]),
            )
        except KilnError as error:
            raise type(error)(str(error).replace("extension.compile", self.file, 1)) from None
        sizes = [int(size) for size in re.findall(r"Li(\d+)E", description["lowered"])]
        for number, (on_gpu, on_host) in enumerate(zip(sizes, kernel["sizes"]), 1):
            if on_gpu != on_host:
                raise UnsupportedError(
                    f"{self.file}: parameter {number} of {kernel['expression']} has {on_host} bytes on the "
                    f"host, but {on_gpu} on the GPU"
                )
        return [(row["address"], row["bytes"]) for row in (function, *copies)]

    def _home(self, expression: str, gpu: int) -> Memory:
        """A module with an empty kernel holds a variable's true value, from its initial one on."""
        with self._lock:
            if (expression, gpu) not in self._homes:
                made = self._compile(_HOME, self._slice(expression)[0], [expression], _frame(_abi.CUDA, gpu))
                self._homes[expression, gpu] = made[1]
            return self._homes[expression, gpu]

    def _ptx(self, gpu: int) -> str:
        texts = {int(number): text for number, text in self.about.get("later_ptx", {}).items()}
        own = _architecture(gpu)
        return str(texts.get(max((each for each in texts if each <= own), default=0), self.about["ptx"]))

    def _module(self, gpu: int) -> ctypes.c_void_p:
        with self._lock:
            if gpu not in self._modules:
                module = ctypes.c_void_p()
                _driver("cuModuleLoadData", ctypes.byref(module), self._ptx(gpu).encode())
                self._modules[gpu] = module
            return self._modules[gpu]

    def prepare(self, symbol: str, architecture: int) -> None:
        """Compiles a kernel into the cache, with no GPU."""
        kernel = self.about["kernels"][symbol]
        self._compile(kernel, *self._slice(kernel["expression"]), _frame(_abi.CUDA, 0, architecture))

    def check(self, symbols: Sequence[str], architecture: int) -> None:
        """Raises unless NVRTC takes these instances of one kernel, with parameters of the host's sizes."""
        instances = [self.about["kernels"][symbol] for symbol in symbols]
        count = len(instances[0]["sizes"])
        uses = "".join(
            _USE.format(number=number, expression=each["expression"], host=", ".join(map(str, each["sizes"])))
            for number, each in enumerate(instances)
        )
        files, _ = self._slice(" ".join(each["expression"] for each in instances))
        home, frame = {**_HOME, "name": instances[0]["name"]}, _frame(_abi.CUDA, 0, architecture)
        self._compile(home, files, [], frame, _AS_FUNCTIONS, _SIZES_OF.format(**_signature(count)) + uses)

    def kernel(self, symbol: str, gpu: int) -> tuple[int, Sequence[tuple[int, int, int, bool]]]:
        """The CUfunction, and each variable's home, copy and size, and whether it is writable."""
        kernel = self.about["kernels"][symbol]
        if not kernel["expression"]:
            handle = ctypes.c_void_p()
            _driver("cuModuleGetFunction", ctypes.byref(handle), self._module(gpu), symbol.encode())
            return handle.value or 0, []
        files, shared = self._slice(kernel["expression"])
        (function, _), *copies = self._compile(kernel, files, shared, _frame(_abi.CUDA, gpu))
        return function, [
            (self._home(name, gpu)[0], *copy, shared[name]) for name, copy in zip(shared, copies)
        ]

    def variable(self, symbol: str, gpu: int) -> Memory:
        expression = self.about["variables"][symbol]["expression"]
        if expression:
            return self._home(expression, gpu)
        address, size = ctypes.c_uint64(), ctypes.c_size_t()
        _driver(
            "cuModuleGetGlobal_v2",
            ctypes.byref(address),
            ctypes.byref(size),
            self._module(gpu),
            symbol.encode(),
        )
        return address.value, size.value
