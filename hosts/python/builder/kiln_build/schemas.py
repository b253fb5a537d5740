"""ATen's functions and methods as C++, from the schemas that the installed PyTorch ships.

The signatures follow PyTorch's own rules, so that C++ chooses the overload that it would there.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

_TYPES = {
    "Tensor": "const Tensor &",
    "Tensor?": "const optional<Tensor> &",
    "Tensor[]": "TensorList ",
    "Tensor?[]": "const List<optional<Tensor>> &",
    "Scalar": "const Scalar &",
    "Scalar?": "const optional<Scalar> &",
    "Scalar[]": "ArrayRef<Scalar> ",
    "int[]": "IntArrayRef ",
    "int[]?": "OptionalIntArrayRef ",
    "float[]?": "optional<ArrayRef<double>> ",
}
for _name, _cpp in [("int", "int64_t"), ("float", "double"), ("bool", "bool"), ("str", "string_view")] + [
    (_same, _same) for _same in ("ScalarType", "Device", "Layout", "MemoryFormat", "Generator")
]:
    _TYPES.update({_name: f"{_cpp} ", f"{_name}?": f"optional<{_cpp}> "})

# The C++ type, and the method of kiln::Value that gives it.
_RESULTS = {
    "Tensor": ("Tensor", "tensor"),
    "Tensor[]": ("::std::vector<Tensor>", "tensors"),
    "Scalar": ("Scalar", "scalar"),
    "ScalarType": ("ScalarType", "dtype"),
    "int": ("int64_t", "integer"),
    "float": ("double", "real"),
    "bool": ("bool", "truth"),
}
_DEFAULTS = {
    "None": "nullopt",
    "True": "true",
    "False": "false",
    "Mean": "Reduction::Mean",
    "long": "kLong",
    "contiguous_format": "MemoryFormat::Contiguous",
}
_OPTIONS = ["dtype", "layout", "device", "pin_memory"]

# The commonest factories first try to do without the dispatcher.
_SHORTCUTS = {
    "empty.memory_format": "kiln::allocate(size, options, memory_format)",
    "zeros": "kiln::zeroed(kiln::allocate(size, options))",
    "empty_like": "kiln::allocate_like(self, options, memory_format)",
    "zeros_like": "kiln::zeroed(kiln::allocate_like(self, options, memory_format))",
}

# Methods that PyTorch writes by hand, and that include/kiln_torch/tensor.h has.
_BY_HAND = {"is_contiguous", "numel", "dim", "storage_offset", "get_device"}


@dataclass
class Parameter:
    type: str  # without its alias and the length of a list of integers
    name: str
    default: str | None
    alias: str | None  # if it is written
    is_keyword: bool

    def cpp_type(self) -> str:
        if self.type == "Tensor" and self.alias:
            return "const Tensor &" if self.name == "self" else "Tensor &"
        flags = re.fullmatch(r"bool\[(\d+)\]", self.type)
        return f"::std::array<bool, {flags[1]}> " if flags else _TYPES[self.type]

    def cpp_default(self) -> str | None:
        if self.default is None or (self.default == "None" and self.type == "Tensor?"):
            return self.default and "{}"
        return _DEFAULTS.get(self.default) or re.sub(r"^'(.*)'$", r'"\1"', self.default).translate(
            {91: "{", 93: "}"}
        )


def _parameters(text: str) -> Iterator[Parameter]:
    is_keyword = False
    for item in re.findall(r"""(?:\[[^]]*\]|"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|[^,])+""", text):
        if item.strip() == "*":
            is_keyword = True
            continue
        declaration, _, default = item.strip().partition("=")
        written = re.search(r"\((\w+)!", declaration)
        kind, _, name = re.sub(r"\([^)]*\)", "", declaration).partition(" ")
        kind = re.sub(r"int\[\d+\]", "int[]", kind.replace("SymInt", "int"))
        yield Parameter(kind, name, default or None, written and written[1], is_keyword)


class Function:
    """One schema. It raises KeyError if the schema has a type that the stand-in lacks."""

    def __init__(self, entry: str) -> None:
        found = re.match(r"(\S+?)\((.*)\) -> (.*)", entry)
        assert found
        self.operator = found[1]
        self.name = self.operator.partition(".")[0]
        self.parameters = list(_parameters(found[2]))
        self.results = list(_parameters(re.sub(r"^\((.*)\)$", r"\1", found[3].strip())))
        variants = re.search(r"^  variants: (.*)", entry, re.MULTILINE)
        self.variants = variants[1] if variants else "function"
        undefaulted = re.search(r"^  cpp_no_default_args: (.*)", entry, re.MULTILINE)
        self.undefaulted = re.findall(r"\w+", undefaulted[1]) if undefaulted else []
        self.outs = [each for each in self.parameters if each.is_keyword and each.alias]
        names = [each.name for each in self.parameters]
        self.has_options = any(names[start : start + 4] == _OPTIONS for start in range(len(names)))
        self.declaration()

    def declaration(
        self, *, skips_self: bool = False, has_defaults: bool = True, outs_last: bool = False
    ) -> str:
        """The parameters. In C++ the outputs come first, and only trailing parameters can have defaults."""
        inputs = [each for each in self.parameters if each not in self.outs]
        items = []
        for each in reversed(self.parameters if outs_last else self.outs + inputs):
            if (skips_self and each.name == "self") or (self.has_options and each.name in _OPTIONS[1:]):
                continue
            is_options = self.has_options and each.name == "dtype"
            default = each.cpp_default()
            default = "{}" if is_options and default == "nullopt" else default
            has_defaults = has_defaults and default is not None and each.name not in self.undefaulted
            declared = "TensorOptions options" if is_options else each.cpp_type() + each.name
            items.append(f"{declared} = {default}" if has_defaults else declared)
        self.result()
        return ", ".join(reversed(items))

    def result(self, receiver: str = "self") -> tuple[str, str]:
        """The C++ type, and the expression for it where the op has given `made`."""
        types, values = [], []
        for index, each in enumerate(self.results):
            written = [other.name for other in self.parameters if each.alias and other.alias == each.alias]
            kind, reader = _RESULTS[each.type]
            item = f"made.item({index})" if len(self.results) > 1 else "made"
            types.append(f"{kind} &" if written else f"{kind} ")
            given = [receiver if name == "self" else name for name in written]
            values.append(f"const_cast<Tensor &>({given[0]})" if written else f"{item}.{reader}()")
        if len(types) > 1:
            return f"::std::tuple<{', '.join(types)}> ", f"{{{', '.join(values)}}}"
        return (types[0], values[0]) if types else ("void ", "")

    def body(self, receiver: str) -> str:
        values = {"self": receiver}
        if self.has_options:
            getters = ("scalar_type_opt", "layout_opt", "device_opt", "pinned_memory_opt")
            values.update({name: f"options.{getter}()" for name, getter in zip(_OPTIONS, getters)})
            values["memory_format"] = "kiln::one_format(options, memory_format)"
        arguments = ", ".join(values.get(each.name, each.name) for each in self.parameters)
        keywords = " ".join(each.name for each in self.parameters if each.is_keyword)
        writes = str(any(each.alias for each in self.parameters)).lower()
        shortcut = _SHORTCUTS.get(self.operator)
        return (
            (f"{{ if (Tensor quick = {shortcut}; quick.defined()) return quick; " if shortcut else "{ ")
            + f'static kiln::Operator kiln_op = {{"{self.operator}", "{keywords}", {writes}}}; '
            + f"const kiln::Value made = kiln_op({{{arguments}}}); return {self.result(receiver)[1]}; }}"
        )

    def definitions(self) -> Iterator[str]:
        start = f"inline {self.result()[0]}"
        if "function" in self.variants:
            yield f"{start}{self.name}{'_out' * bool(self.outs)}({self.declaration()}) {self.body('self')}"
        if "function" in self.variants and self.outs:
            parameters = self.declaration(has_defaults=False, outs_last=True)
            yield f"{start}{self.name}_outf({parameters}) {self.body('self')}"
        if "method" in self.variants:
            parameters = self.declaration(skips_self=True, has_defaults=False)
            yield f"{start}Tensor::{self.name}({parameters}) const {self.body('*this')}"

    def as_factory(self) -> str:
        """In namespace torch, a factory also follows the options' requires_grad."""
        names = [each.name for each in self.parameters if each.name not in _OPTIONS[1:]]
        made = f"at::{self.name}({', '.join('options' if name == 'dtype' else name for name in names)})"
        body = f"{{ return kiln::with_grad({made}, options); }}"
        return f"inline Tensor {self.name}({self.declaration()}) {body}"


def _functions(native_functions: str) -> Iterator[Function]:
    """Of PyTorch's private functions, the two large families are left out to keep the header quick."""
    for entry in native_functions.split("\n- func: ")[1:]:
        name = re.split(r"[.(]", entry, maxsplit=1)[0]
        is_by_hand = "manual_cpp_binding: True" in entry or name in _BY_HAND
        if not (name.startswith(("_foreach", "_test", "sym_")) or is_by_hand):
            with contextlib.suppress(KeyError):
                yield Function(entry)


def _dispatch_macros() -> Iterator[str]:
    integral, floating, complex_ = "Byte Char Int Long Short", "Double Float", "ComplexDouble ComplexFloat"
    families = {
        "FLOATING_TYPES": floating,
        "FLOATING_TYPES_AND_HALF": f"{floating} Half",
        "REDUCED_FLOATING_TYPES": "Half BFloat16",
        "INTEGRAL_TYPES": integral,
        "COMPLEX_TYPES": complex_,
        "FLOATING_AND_COMPLEX_TYPES": f"{floating} {complex_}",
        "ALL_TYPES": f"{integral} {floating}",
        "ALL_TYPES_AND_HALF": f"{integral} {floating} Half",
        "ALL_TYPES_AND_COMPLEX": f"{integral} {floating} {complex_}",
    }
    for count in range(24):  # AT_DISPATCH_V2 takes a list of dtypes
        rest = f"__VA_OPT__(KILN_CASES_{count + 1}(BODY, __VA_ARGS__))"
        yield f"#define KILN_CASES_{count}(BODY, DTYPE, ...) AT_DISPATCH_CASE(DTYPE, AT_WRAP BODY) {rest}"
    yield "#define AT_BAREBONES_UNSIGNED_TYPES ::at::kUInt16, ::at::kUInt32, ::at::kUInt64"
    yield "#define AT_INTEGRAL_TYPES_V2 AT_INTEGRAL_TYPES, AT_BAREBONES_UNSIGNED_TYPES"
    for family, members in families.items():
        yield f"#define AT_{family} {', '.join(f'::at::k{member}' for member in members.split())}"
        for count in range(7):
            more = [f"DTYPE{number}" for number in range(count)]
            name = family + {0: "", 1: "_AND1" if family == "FLOATING_AND_COMPLEX_TYPES" else "_AND"}.get(
                count, f"_AND{count}"
            )
            dtypes = [f"::at::k{member}" for member in members.split()] + more
            cases = " ".join(f"AT_DISPATCH_CASE({dtype}, __VA_ARGS__)" for dtype in dtypes)
            yield f"#define AT_DISPATCH_CASE_{name}({', '.join([*more, '...'])}) {cases}"
            parameters = ", ".join([*more, "TYPE, NAME, ..."])
            yield f"#define AT_DISPATCH_{name}({parameters}) AT_DISPATCH_SWITCH(TYPE, NAME, {cases})"


def generate(native_functions: str) -> dict[str, str]:
    """The text of each header in the folder `generated`."""
    functions = list(_functions(native_functions))
    methods = [
        f"{each.result()[0]}{each.name}({each.declaration(skips_self=True)}) const;"
        for each in functions
        if "method" in each.variants
    ]
    definitions = [line for each in functions for line in each.definitions()]
    factories = [each.as_factory() for each in functions if each.has_options and "function" in each.variants]
    return {
        "methods.h": "\n".join([*methods, ""]),
        "functions.h": "\n".join(
            ["namespace at {", *definitions, "}", "namespace torch {", *factories, "}", ""]
        ),
        "dispatch.h": "\n".join([*_dispatch_macros(), ""]),
    }
