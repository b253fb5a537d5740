"""The loaders, the cache, errors, `kiln with` and `kiln build`, with no compiler on PATH."""

import copy
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kiln
import torch
from kiln.extension import load, load_inline
from kiln_build import dialect, flags, kernels, ptx, serving, toolchain

pytest.importorskip("ziglang", reason="kiln-build's compiler is not installed")

SOURCES = Path(__file__).parent / "extensions"
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("f", f); }\n'


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def python(*arguments, status=0, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_load_inline_with_flags_and_a_c_file(tmp_path, monkeypatch):
    (tmp_path / "assert.h").write_text("#error CPATH was searched")
    monkeypatch.setenv("CPATH", str(tmp_path))
    (tmp_path / "it's 窑").mkdir()
    (tmp_path / "it's 窑" / "base.h").write_text("#define BASE 40")
    made = load_inline(
        "inline_sum",
        [
            "#include <base.h>",
            "at::Tensor f(at::Tensor x) { int n = 0; assert(++n); CUDA_KERNEL_ASSERT(n += 10)",
            "return x + BASE + MORE + sizeof TEXT + n; }",
        ],
        functions={"f": 'Says "more"\n'},
        extra_cflags=["-O3 -DMORE=2 -DNDEBUG", "-fopenmp", r"-DTEXT=\"ab\""],
        extra_include_paths=[tmp_path / "it's 窑"],
    )
    assert made.f(torch.zeros(())) == 55 and 'Says "more"' in made.f.__doc__
    assert sys.modules["inline_sum"] is made

    (tmp_path / "plain.c").write_text("int f(void) { return sizeof 'c'; }")
    (tmp_path / "main.cpp").write_text('#include <torch/extension.h>\nextern "C" int f();\n' + MODULE)
    assert load("with_c", [tmp_path / "plain.c", tmp_path / "main.cpp"]).f() == 4


def test_content_alone_decides_what_is_built(tmp_path, monkeypatch):
    def project(folder, value):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "value.h").write_text(f"int f() {{ return {value}; }}")
        (tmp_path / folder / "main.cpp").write_text(
            '#include <torch/extension.h>\n#include "value.h"\n' + MODULE
        )
        return load("by_content", tmp_path / folder / "main.cpp").f()

    assert (project("a", 1), project("a", 2)) == (1, 2)
    monkeypatch.setattr(toolchain.subprocess, "run", None)
    assert project("b", 1) == 1


def test_processes_that_start_together_build_once(tmp_path):
    (tmp_path / "main.cpp").write_text(
        f'#include <torch/extension.h>\nauto f() {{ return "{uuid.uuid4()}"; }}\n' + MODULE
    )
    script = """if True:
        import subprocess, sys, pathlib
        from kiln_build import builder, toolchain
        extension, run = builder.Extension("together", [pathlib.Path(sys.argv[1])]), subprocess.run
        subprocess.run = lambda command, **options: print(command[-1]) or run(command, **options)
        print(builder.build(extension, toolchain.this_system()))"""
    command = [sys.executable, "-c", script, tmp_path / "main.cpp"]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = [each.communicate()[0].splitlines() for each in started]
    assert len({lines[-1] for lines in outputs}) == 1 and Path(outputs[0][-1]).is_file()
    assert sum(lines.count("./main.cpp") for lines in outputs) == 1


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        (
            "a.cpp",
            "at::TensorIteratorConfig f();",
            ":3: Kiln has no at::TensorIteratorConfig. docs/extensions.md",
        ),
        (
            "a.cpp",
            "void f(at::Tensor x) { x.unsafeGetTensorImpl(); }",
            ":3: Kiln has no at::Tensor::unsafeGetTensorImpl",
        ),
        (
            "a.cpp",
            "void f(at::Tensor x) { x.data_ptr<char>(); }",
            ":3: implicit instantiation of undefined template",
        ),
        (
            "a.cpp",
            "int elsewhere(); int f() { return elsewhere(); }",
            ":3: neither Kiln nor the extension defines elsewhere()",
        ),
        (
            "a.cu",
            "#define BOTH __host__\nBOTH __device__ int f() { return 1; }",
            ":4: reference to __device__ function 'kiln_body_is_for_the_device'",
        ),
        ("a.cu", "__managed__ int f;", ": Kiln has no __managed__ variables"),
    ],
)
def test_an_error_names_the_file_and_the_line(tmp_path, name, line, complaint):
    (tmp_path / name).write_text(f"#include <torch/extension.h>\n\n{line}\n{MODULE}")
    with pytest.raises(kiln.KilnError, match="^" + re.escape(f"{tmp_path / name}{complaint}")):
        load("wrong", tmp_path / name)


def test_positions_are_those_of_the_installed_pytorch():
    loader = serving._in_order_of(lambda name, sources, extra_ldflags: None, dict)
    assert loader("a", "b", "c", verbose=1) == {
        "name": "a",
        "sources": "b",
        "extra_ldflags": "c",
        "verbose": 1,
    }


def test_wrong_arguments(tmp_path):
    for arguments, options, complaint in [
        (("a-b", "a.cpp"), {}, "must be a C identifier"),
        (("a", []), {}, "has no source file"),
        (("a", tmp_path / "absent.cu"), {}, "cannot read .*absent.cu"),
        (("a", "a.sycl"), {}, "builds C, C\\+\\+ and CUDA files"),
        (("a", "a.cpp"), {"extra_cflags": ["-fshort-enums"]}, "flag -fshort-enums"),
        (("a", "a.cpp"), {"is_standalone": True}, "standalone"),
        (
            ("a", "a.cu"),
            {"extra_cuda_cflags": ["--default-stream per-thread"]},
            "flag --default-stream=per-thread",
        ),
    ]:
        with pytest.raises(kiln.KilnError, match=complaint):
            load(*arguments, **options)


def test_flags_of_nvcc_and_msvc():
    given = [
        "-D N=4 -U__CUDA_NO_HALF_OPERATORS__",
        "-Xptxas -O3",
        "--maxrregcount 60",
        "-use_fast_math",
        r"-IC:\a",
    ]
    made = flags.for_cuda(
        flags.as_shell_splits([*given, "-Xcompiler /O2,/DWIDE", "-std=c++20", "-arch=sm_86"])
    )
    assert [made.macros[name] for name in ("N", "WIDE", "__CUDA_NO_HALF_OPERATORS__")] == ["4", "1", None]
    assert (made.nvrtc, made.standard, made.architectures) == (
        ["--maxrregcount=60", "--use_fast_math"],
        20,
        [86],
    )
    assert made.folders == [Path(r"C:\a")]


def test_only_bodies_that_the_host_cannot_need_are_blanked():
    blanked = [
        "template <int N = 1> __global__ void __launch_bounds__(8) f(int) { if (a) { BODY } }",
        "struct s { __device__ int f() const { // }\n return '}' + BODY; } };",
        "__device__ int f() {\n#if A\n{ BODY }\n#endif\n}",
    ]
    kept = [
        "__host__ __device__ int f() { BODY }",
        "MY_HOST __device__ int f() { BODY }",
        "#ifdef __CUDA_ARCH__\n__device__\n#endif\nint f() { BODY }",
        "__device__ constexpr int f() { BODY }",
        "auto g = [=] __device__ (int) { BODY };",
        "struct s { __device__ s() : a(1) { BODY } };",
        "__device__ int table[] = { BODY };",
        "__device__ int f() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\nBODY } }",
        "/* __device__ */ int f() { BODY }",
    ]
    for source in blanked + kept:
        result = dialect.without_device_bodies(f"{source}\nint g() {{ HOST }}".encode()).decode()
        assert ("BODY" in result, "HOST }" in result) == (source in kept, True), source
        assert result.count("\n") == source.count("\n") + 1


def test_clang_takes_a_kernel_that_nvrtc_cannot(caplog, monkeypatch):
    source = """#include <bitset>
                template <class T> cudaError_t twice();
                template <class T> static cudaError_t twice() { return cudaSuccess; }
                template <class T> __global__ void k(T *out) { *out = T(1); }
                template <int N> struct Bits { int n; __device__ Bits(int) : n(std::bitset<N>().size()) {} };
                void launch() { k<<<1, 1>>>((int *)0), k<<<1, 1>>>((Bits<8> *)0); }"""
    with monkeypatch.context() as without_nvrtc:
        without_nvrtc.setattr(kernels, "nvrtc_versions", list)
        without_nvrtc.setattr(kernels, "try_nvrtc", lambda description: {})
        load_inline("fallen_back", "int f() { return 1; }", source, functions="f", verbose=True)
    assert "no NVRTC was found" in caplog.text
    load_inline("fallen_back", "int f() { return 1; }", source, functions="f", verbose=True)
    assert re.search(
        r"clang compiles a kernel of cuda.cu that NVRTC cannot: cuda.cu\(8\).*bitset", caplog.text
    )


def test_ptx_is_made_for_each_architecture_that_the_source_tells_apart():
    for source, named, expected in [
        (b"#if defined(__CUDA_ARCH__)\n#endif // __CUDA_ARCH__", [], [75]),
        (b"#if __CUDA_ARCH__ < 600 || (__CUDA_ARCH__) >= (800)", [70], [75, 80]),
        (b"#if __CUDA_ARCH__ == 860", [80, 90], [80, 86, 89]),
        (b"#if __CUDA_ARCH__ >= NEWEST", [90], [80, 86, 89, 90, 100, 120]),
        (b'asm("cp.async.wait_all;");', [], [75, 80, 90]),
    ]:
        assert ptx.architectures(source, named) == expected


def test_clangs_kernels_have_their_parameters_checked():
    text = ".entry k(\n.param .u64 .ptr .align 1 k_param_0,\n.param .align 8 .b8 k_param_1[24]\n)"
    ptx.check(text, {"k": {"sizes": [8, 24]}}, "k.cu")
    with pytest.raises(kiln.KilnError, match=r"k have \[8, 16\] bytes on the host, but \[8, 24\]"):
        ptx.check(text, {"k": {"sizes": [8, 16]}}, "k.cu")


def test_long_becomes_long_long_for_nvrtc():
    kept = b'long long a = 1LL; long double b = 1.0L, c = 1e-5L; belong("long"); // long\n'
    assert dialect.with_long_long(kept) == kept
    assert dialect.with_long_long(b"f<unsigned long>(0x1FuL, 1lu)") == b"f<unsigned long long>(0x1FuLL, 1llu)"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(SOURCES, tmp_path / "a project")


def test_kiln_with_serves_setup_py_and_the_loaders(project):
    (project / "sample").mkdir()
    (project / "sitecustomize.py").write_text("import os; os.environ['OWN_SITE'] = 'ran'")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(project)])}
    script = """if True:
        import os, runpy, sys
        assert "torch" not in sys.modules and os.environ["OWN_SITE"] == "ran"
        sys.argv = ["setup.py", "-q", "build_ext", "--inplace"]
        runpy.run_path("setup.py")
        import glob, torch, sample.kernels
        torch.ops.load_library(*glob.glob("sample/_ops.*"))
        print(torch.ops.sample.scaled(torch.tensor(2)).item(), torch.utils.cpp_extension.load.__module__)
        sys.exit(7)"""
    done = subprocess.run(
        [sys.executable, "-m", "kiln", "with", sys.executable, "-c", script],
        cwd=project,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "6 kiln_build.loaders\n"), done.stderr
    assert "there is no program named absent" in python("-m", "kiln", "with", "absent", status=1)
    from torch.utils import cpp_extension

    assert cpp_extension.load.__module__ == cpp_extension.__name__


def test_kiln_build_makes_a_wheel_that_needs_no_builder(project, tmp_path):
    (project / "build/lib").mkdir(parents=True)
    (project / "build/lib/stale.py").touch()
    wheel = Path(python("-m", "kiln", "build", project, "--out", tmp_path).strip())
    assert wheel.name == "sample_project-1.0-py3-none-manylinux_2_28_x86_64.whl"
    packages = tmp_path / "site-packages"
    zipfile.ZipFile(wheel).extractall(packages)
    assert "Requires-Dist: kiln-kernels[headers-cu1" in next(packages.glob("*/METADATA")).read_text()
    assert not (packages / "stale.py").exists()
    for library in packages.rglob("*.so"):
        assert not re.search(rb"lib(torch|c10|cudart|cuda|python|stdc\+\+)[\w.]*\.so", library.read_bytes())

    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(packages)])}
    script = """if True:
        import sys
        sys.modules["kiln_build"] = None
        import sample._ops, torch
        assert "torch._dynamo" not in sys.modules, "it takes a second to import"
        print(torch.ops.sample.scaled(torch.tensor(2)))"""
    assert python("-c", script, env=environment) == "tensor(6)\n"
    report = subprocess.run(
        [sys.executable, "-m", "kiln", "doctor", "--json"], env=environment, capture_output=True
    ).stdout
    assert {row["name"]: row["loaded"] for row in json.loads(report)["plugins"]}["sample_project"]
    assert "has no setup.py" in python("-m", "kiln", "build", packages, status=1)


RARER = """
#include <bits/stdc++.h>
static std::priority_queue<int> from_any_header;
struct Box { int size; };
struct Shape { virtual ~Shape() = default; };
struct Square : Shape { int side = 4; };
static auto registry = torch::RegisterOperators("rarer::negate", [](at::Tensor x) { return -x; });
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    py::class_<Box>(m, "Box").def_readonly("size", &Box::size).def(py::pickle(
        [](const Box &box) { return py::make_tuple(box.size); },
        [](py::tuple state) { return Box{state[0].cast<int>()}; }));
    py::class_<Shape>(m, "Shape");
    py::class_<Square, Shape>(m, "Square").def_readonly("side", &Square::side);
    m.def("square", []() -> std::unique_ptr<Shape> { return std::make_unique<Square>(); });
    m.def("box", [](std::map<std::string, std::array<int, 2>> sizes) { return Box{sizes["a"][1]}; });
    m.def("company", [](at::Tensor x) {
        static int inside;
        inside++, x.sort(), torch::tensor(1);
        return --inside;
    });
    m.def("call", [](py::function callback) { return callback(); });
    m.def("negate", [](at::Tensor x) {
        const torch::NoGradGuard guard;
        const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("rarer::negate", "");
        return op.typed<at::Tensor(at::Tensor)>().call(x);
    });
}"""


def test_rarer_bindings():
    module = load_inline("rarer", RARER)
    assert pickle.loads(pickle.dumps(module.box({"a": [1, 2]}))).size == 2
    assert module.square().side == 4
    with pytest.raises(TypeError, match="cannot pickle 'Square'"):
        copy.copy(module.square())
    negated = module.negate(torch.ones((), requires_grad=True))
    assert negated == -1 and not negated.requires_grad and torch.is_grad_enabled()


def test_threads_take_turns_except_during_a_callback():
    module, x = load_inline("rarer", RARER), torch.rand(20_000)
    with ThreadPoolExecutor(3) as pool:
        assert not any(pool.map(module.company, [x] * 30))
        assert module.call(lambda: pool.submit(module.company, x).result(timeout=60)) == 0
