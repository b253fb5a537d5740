"""Source plugins, as far as they can be shown with no GPU."""

import random
import re
import shutil
from pathlib import Path

import pytest

SOURCE = """\
#include "kiln/prelude.cuh"
KERNEL(32) work(const element<K_X> *x, element<K_X> *out, int64_t count) {}
"""
HEAD = "[mine.op]\ninput x = f32 f16 [rows, width]\noutput out = x [rows]\n"
BODY = "source = work.cu\nkernel = work(x, out, size(x))\ngrid = 1\nblock = 32\n"
CASE = "[case one]\narguments = x=f32[3,5]\n"


@pytest.fixture
def mine(kiln):
    Path("窑 plugins/mine").mkdir(parents=True)
    kiln.options = ["--set", "plugins.path=窑 plugins"]
    kiln.write = lambda name, text: Path("窑 plugins/mine", name).write_text(text, encoding="utf-8")
    kiln.compile = lambda *more, **options: kiln.json(
        "compile", *more or ["mine"], "--arch", "sm_86", **options
    )
    kiln.failure = lambda *more: kiln.compile(*more, status=1)["failures"][0]["reason"]
    kiln.write("work.cu", SOURCE)
    kiln.write("mine.plugin.ini", HEAD + BODY + CASE)
    return kiln


# What follows HEAD, the line to blame, and what to say of it.
FAULTS = [
    ("inptu y = f32 []", 4, 'unknown key "inptu". Did you mean "input"?'),
    ("input = f32 []", 4, 'expected "input NAME = ..."'),
    ("grid x = 1", 4, 'expected "grid = ..."'),
    ("input a b = f32 []", 4, "expected a key, or a key and a name"),
    ("input a, = f32 []", 4, "or names with commas"),
    ("input a, b, a = f32 []", 4, "the name a is taken"),
    ("input y =", 4, "has no value"),
    ("nonsense", 4, "expected [section] or key = value"),
    ("input Y = f32 []", 4, "must be a lower-case letter"),
    ("input x = f32 []", 4, "the name x is taken"),
    ("float rows = 1", 4, "the name rows is taken"),
    ("constant X = 1", 4, "the name X is taken by the constant that holds the dtype of x"),
    ("constant K = 1\ninput k = f32 []", 5, "the constant that holds the dtype of k needs it"),
    (BODY + "nvrtc = -I.", 8, "-I must come above source"),
    ("nvrtc = -Iabsent", 4, "there is no folder absent"),
    (BODY + "[case empty]", 8, "[case empty] has no arguments"),
    (BODY + "[mine.empty]", 8, "[mine.empty] has no source"),
    ("input y = float [rows]", 4, '"float" is neither an earlier tensor nor one of f32'),
    ("input y = [rows]", 4, "expected dtypes"),
    ("input y = f32", 4, "expected a shape"),
    ("input y = f32 [rows width]", 4, "expected a comma or ]"),
    ("input y = f32 [depth * 2]", 4, '"depth" is not declared above'),
    ("input y = f32 [rows", 4, "expected a comma or ]"),
    ("input y = f32 [x]", 4, "the name x is taken"),
    ("input y = f32 [" + "1," * 16 + "1]", 4, "at most 16 axes"),
    ("input y = f32 [] zeroed", 4, "expected optional, strided"),
    ("output y = f32 [] zeroed strided", 4, "exclude one another"),
    ("output y = f32 [widht]", 4, '"widht" is not declared above this line. Did you mean "width"?'),
    ("output y = f32 [...]", 4, "no input above this line has ..."),
    ("output y = f32 [multiprocessors]", 4, "on the arguments alone"),
    ("output y = f32 [size(out)]", 4, "cannot depend on the output out"),
    ("int n = 1.5", 4, "expected an integer as the default"),
    ("tuning t = 3 of 1 2", 4, "not among the candidates"),
    ("tuning t = 3", 4, "expected the default and the candidates"),
    ("doc y = text", 4, "is named y"),
    ("grid = x", 4, "Did you mean size(x)?"),
    ("grid = sise(x)", 4, 'no function "sise". Did you mean "size"?'),
    ("grid = size(rows)", 4, "rows is not a tensor"),
    ("grid = stride(x, 0)", 4, "unless it is declared strided"),
    ("grid = 1.5", 4, 'unexpected ".5"'),
    ("grid = 1, 1, 1, 1", 4, 'unexpected ", 1"'),
    ("grid = (1", 4, "expected ) at the end"),
    ("grid = 99999999999999999999", 4, "an integer below 2^63"),
    ("grid = " + "(" * 100000, 4, "at most 256 terms"),
    ("float f = 1\ngrid = f", 5, "f is a float"),
    ("grid = 1\ngrid = 2", 5, "given twice"),
    ("kernel = work", 4, "expected a call"),
    ("kernel = work(f16(rows))", 4, "an integer can be passed as"),
    ("input g = f32 [] global(g)\nkernel = work(g)", 5, "stands for a global"),
    ("kernel = work({.a = 1, 2})", 4, "name each member of a struct once, or name none"),
    ("kernel = work({.a = 1, .a = 2})", 4, "name each member of a struct once"),
    ("kernel = work({1, 2)", 4, "expected a comma or }"),
    ("kernel = work(" + "{" * 100000, 4, "at most 8 deep"),
    ("kernel = work(i32(0.5))", 4, "a float as f32 or f64"),
    (BODY + "kernel = work()\n" * 16, 23, "at most 16 kernels"),
    (BODY + "source = work.cu", 8, "no kernel follows this source"),
    ("source = work.cu\nsource = work.cu", 5, "given twice with no kernel between"),
    ("scratch s = f32 f16 [1]", 4, "expected one dtype"),
    ("scratch s = f32 [1] optional", 4, "neither strided nor optional"),
    ("scratch s = f32 [1]\noutput y = f32 [size(s)]", 5, "cannot depend on the output s"),
    ("ints n = 3", 4, "a list has no default"),
    ("ints n = required\ngrid = n", 5, "Did you mean n[0]?"),
    ("include = absent", 4, "there is no folder absent"),
    ("source = absent.cu", 4, "cannot read"),
    ("link = absent.ptx", 4, "cannot read"),
    ("".join(f"int n{i} = 0\n" for i in range(31)), 34, "at most 32 parameters"),
    ("".join(f"constant N{i} = 0\n" for i in range(31)), 34, "at most 32 tensors and constants"),
    (BODY.replace("block = 32", ""), 1, "[mine.op] has no block"),
    (BODY + "[case one]\ntolerance = 1", 8, "[case one] has no arguments"),
    (BODY + CASE + "tolerance = -1", 10, "a number of 0 or more"),
    (BODY + CASE + "expected = out=out.npy", 10, 'Did you mean "expect"?'),
    (BODY + CASE + CASE.replace("one", "two") + CASE, 12, "a case named one already"),
    (BODY + CASE + HEAD, 10, "[mine.op] is given twice"),
    (BODY + "[Other]\ndoc = text", 8, "expected [family.op]"),
]


def test_each_fault_is_blamed_on_its_line_and_the_other_plugins_load(mine):
    for number, (text, _, _) in enumerate(FAULTS):
        mine.write(f"bad{number}.plugin.ini", HEAD + text)
    mine.write("twin.plugin.ini", HEAD + BODY)
    mine.write("void.plugin.ini", "; nothing")
    rows = mine.json("doctor", status=1)["plugins"]
    problems = {row["path"].replace("\\", "/").rpartition("/")[2]: row["problem"] for row in rows}
    for number, (text, line, complaint) in enumerate(FAULTS):
        problem = problems[f"bad{number}.plugin.ini"]
        assert f"bad{number}.plugin.ini:{line}: " in problem and complaint in problem, text[:80]
    assert "the op mine.op exists already" in problems["twin.plugin.ini"]
    assert "describes no op" in problems["void.plugin.ini"]
    assert problems["mine.plugin.ini"] is None and problems[f"conv1d{mine.suffix}"] is None


def test_a_manifest_as_people_save_it_means_the_same(mine):
    more = "bool flag = false\nint n = required\nearly = true\n"
    clean = HEAD + more + BODY + CASE + "benchmark = true\n"
    mine.write("mine.plugin.ini", clean)
    expected = mine.json("list", "mine")
    shouted = re.sub(r"^\w+|^\[[\w.]+|true|false|required", lambda found: found[0].upper(), clean, flags=re.M)
    quoted = re.sub(r"^(.*) = (.*)", r'\t\1 = "\2" ; a comment', clean, flags=re.M)
    for text, encoding in (shouted, "utf-8-sig"), (quoted, "utf-16"):
        Path("窑 plugins/mine/mine.plugin.ini").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert mine.json("list", "mine") == expected
    Path("窑 plugins/mine/mine.plugin.ini").rename("窑 plugins/mine/mine.plugin.ini.txt")
    assert "mine.plugin.ini.txt is ignored. Take .txt off" in mine("list").stderr


def test_a_damaged_manifest_loads_or_is_refused(mine):
    draw = random.Random(0)
    whole = HEAD + "tuning t = 1 of 1 2\nconstant N = t ? max(rows, -1) : 2\n" + BODY + CASE
    for number in range(200):
        letters = list(whole.replace("mine.", f"m{number}."))
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(letters))
            letters[at : at + draw.randint(0, 4)] = draw.choice(["", *'()[],.=-:\n 0x"%窑'])
        mine.write(f"m{number}.plugin.ini", "".join(letters))
    rows = [row for row in mine.json("doctor", status=1)["plugins"] if row["path"].endswith(".ini")]
    assert len(rows) == 201 and all(row["loaded"] or row["problem"] for row in rows)


def test_calls_are_validated(mine, nvrtc):
    more = "input y = x [..., width - 1] optional\noutput z = f32 [..., width / 2] optional\nint rows = 3\n"
    halved = "input w = f32 [rows, width / 2] optional\n"
    mine.write("mine.plugin.ini", HEAD + more + "require = width <= 8\n" + halved + BODY + CASE)
    for arguments, complaint in [
        ("x=f64[3,5]", "x is f64, but must be f32 or f16"),
        ("x=f32[4,5]", "rows gives rows = 3"),
        ("x=f32[3,5] y=f32[7,5]", "x gives width = 5"),
        ("x=f32[3,5] y=f32[7,4] z=f32[7,3]", "z has shape (7, 3), but must have shape (7, 2)"),
        ("x=f32[3,5] w=f32[3,3]", "axis 1 of w has 3 elements, but must have width / 2 = 2"),
        ("x=f32[3,9]", "mine.plugin.ini:7 requires width <= 8, but this call has rows = 3, width = 9"),
    ]:
        assert (
            complaint in mine("compile", "--arch", "sm_86", "--case", f"mine.op {arguments}", status=1).stderr
        )


def random_formula(draw, depth):
    """Its text, which uses no more brackets than C needs, its value, and how tightly it binds."""
    if not depth:
        return (
            *draw.choice(
                [("rows", 3), ("size(x)", 15), ("-4", -4), ("0", 0), ("7", 7), ("~0x1a", -27), ("!rows", 0)]
            ),
            9,
        )
    symbol, level, work = draw.choice(OPERATORS)
    (left, a, left_level), (right, b, right_level) = (
        random_formula(draw, draw.randrange(depth)) for _ in "ab"
    )
    if (symbol in ("/", "%", "ceil_div") and not b) or (symbol in ("<<", ">>") and not 0 <= b < 4):
        return left, a, left_level
    if level == 9:
        return f"{symbol}({left}, {right})", work(a, b), 9
    left, right = left if left_level >= level else f"({left})", right if right_level > level else f"({right})"
    return f"{left} {symbol} {right}", int(work(a, b)), level


OPERATORS = [
    ("||", 1, lambda a, b: bool(a or b)),
    ("&&", 2, lambda a, b: bool(a and b)),
    *zip("|^&", [2.2, 2.4, 2.6], [int.__or__, int.__xor__, int.__and__]),
    ("==", 3, int.__eq__),
    ("!=", 3, int.__ne__),
    *zip(["<<", ">>"], [4.5] * 2, [int.__lshift__, int.__rshift__]),
    *zip(["<", "<=", ">", ">="], [4] * 4, [int.__lt__, int.__le__, int.__gt__, int.__ge__]),
    *[("+", 5, int.__add__), ("-", 5, int.__sub__), ("*", 6, int.__mul__)] * 3,
    ("/", 6, lambda a, b: int(a / b)),
    ("%", 6, lambda a, b: a - int(a / b) * b),
    ("ceil_div", 9, lambda a, b: -(-a // b)),
    ("min", 9, min),
    ("max", 9, max),
]


def test_formulas_have_the_values_that_c_gives_them(mine, nvrtc):
    draw = random.Random(0)
    formulas = [random_formula(draw, 5)[:2] for _ in range(300)] + [
        ("rows > 5 ? 1 / 0 : width > 5 ? 1 : 2", 2),
        ("1 || 1 / 0", 1),
        ("ndim(x) * 100 + shape(x, -1) * 10 + itemsize(x)", 254),
        ("stride(y, 0) * 10 + vector(y)", 62),
        ("given(y) * 10 + given(z) + size(z) + dtype(z)", 10),
        ("(dtype(x) == f32) + (X == f16)", 1),
        ("architecture + shared_per_block / 1024", 86 + 99),
        ("t * 10 + flag", 21),
    ]
    more = "input y = f16 [2, 4] strided\ninput z = f32 [] optional\ntuning t = 1 of 1 2\nbool flag = true\n"
    checks = "".join(f"constant N{i} = {text}\n" for i, (text, _) in enumerate(formulas[-8:]))
    # An op has room for fewer than 96 requirements.
    ops = [
        (
            HEAD
            + more
            + checks
            + "".join(f"require = ({text}) == {value}\n" for text, value in formulas[at : at + 80])
        ).replace("mine.op", f"mine.op{at}")
        + BODY
        + "[case one]\narguments = x=f32[3,5] y=f16[2,4]:strides(6,1)\n"
        for at in range(0, 300, 80)
    ]
    mine.write("mine.plugin.ini", "".join(ops))
    settings = [f"--set=mine.op{at}.t=2" for at in range(0, 300, 80)]
    [kernel] = mine.compile("mine", *settings)["kernels"]
    assert kernel["constants"].endswith(
        " ".join(f"N{i}={value}" for i, (_, value) in enumerate(formulas[-8:]))
    )


@pytest.mark.parametrize(
    "old, new, complaint",
    [
        ("grid = 1", "grid = 1 / (rows - 3)", "ini:6: 1 / (rows - 3) divides by zero"),
        ("grid = 1", "grid = 4294967296 * 4294967296 + 1", "overflows"),
        ("grid = 1", "grid = 9223372036854775807 + rows", "overflows"),
        ("grid = 1", "grid = 1, -rows", "-rows is -3, but must be at least 0"),
        ("grid = 1", "grid = shape(x, 2)", "an axis that the tensor lacks"),
        ("grid = 1", "grid = rows << 62", "overflows"),
        ("grid = 1", "grid = 1 >> -rows", "shifts by a count outside 0 to 63"),
        ("block = 32", "block = 0", "ini:7: 0 is 0, but must be at least 1"),
        ("size(x))", "i32(rows * 1000000000))", "must be at most 2147483647"),
        ("size(x))", "size(x), 1)", "work must have the 4 parameters"),
        ("size(x))", "i32(rows))", "parameter 3 of work must be int"),
        ("(x, out", "(rows, out", "parameter 1 of work must be a 64-bit integer"),
        ("out = x", "out = i32", "parameter 2 of work must point to the dtype of out"),
        ("work(", "other(", 'mine.plugin.ini(5): error: identifier "other" is undefined'),
    ],
)
def test_a_launch_that_cannot_be_right_is_refused(mine, nvrtc, old, new, complaint):
    mine.write("mine.plugin.ini", (HEAD + BODY + CASE).replace(old, new))
    assert complaint in mine.failure()


@pytest.mark.parametrize("linkage", ["", 'extern "C" '])
def test_plain_cuda_needs_no_prelude(mine, nvrtc, linkage):
    source = "__global__ void work(const float *__restrict__ x, void *out, unsigned long long count) {}"
    mine.write("work.cu", linkage + source)
    assert mine.compile()["kernels"][0]["registers"] > 0


def test_an_edit_to_any_file_takes_effect_and_a_move_keeps_the_cache(mine, nvrtc):
    Path("窑 plugins/mine/lib").mkdir()
    Path("窑 plugins/mine/work.cu").write_bytes(b'\xef\xbb\xbf#include "lib/a.h"\r\n' + SOURCE.encode())
    mine.write("lib/a.h", '#pragma once\n # include "b.h" // beside a.h\n#if 0\n#include "absent.h"\n#endif')
    mine.write("b.h", "#error the wrong one")
    mine.write("lib/b.h", '#pragma once\n#include "../lib/a.h"\n')
    assert [mine.compile()["kernels"][0]["compiled"] for _ in "12"] == [True, False]

    shutil.copytree("窑 plugins", "moved")
    mine.write("lib/b.h", "\n\nthis is wrong")
    reason = mine.failure()
    assert "mine.plugin.ini:5: cannot compile work" in reason and "lib/b.h(3): error" in reason

    mine.options = [
        "--set",
        "plugins.path=moved",
        "--set",
        "plugins.path=moved/mine",
        "--set",
        "libraries.nvrtc=none",
    ]
    done = mine("compile", "mine", "--arch", "sm_86")
    assert "0 compiled, 1 already" in done.stdout and not done.stderr


def test_header_folders_start_at_the_manifest_and_count_for_the_cache(mine, nvrtc):
    Path("窑 plugins/mine/inc").mkdir()
    mine.write("mine.plugin.ini", HEAD + "nvrtc = -Iinc\n" + BODY + CASE)
    mine.write("beside.h", "")
    probes = '#if !__has_include("beside.h") || !__has_include(<a.h>) || __has_include("absent.h")'
    mine.write("work.cu", probes + "\n#error\n#endif\n#include <a.h>\n" + SOURCE)
    mine.write("inc/a.h", "")
    assert mine.compile()["kernels"]
    mine.write("inc/a.h", "wrong;")
    assert "inc/a.h(1): error" in mine.failure()


def test_the_users_macros_do_not_reach_the_check_of_the_signature(mine, nvrtc):
    names = "T DTYPE FLOAT BOOL INDEX SIGNED ANY CODE BITS code bits count type at of scalar"
    mine.write("work.cu", SOURCE + "".join(f"#define {name} 1 2\n" for name in names.split()))
    assert mine.compile()["kernels"]


def test_includes_have_a_limit(mine):
    for number in range(1000):
        mine.write(f"{number}.h", f'#include "{number + 1}.h"')
    mine.write("work.cu", '#include "1.h"')
    assert mine.json("list", "mine")["ops"]
    mine.write("work.cu", '#include "0.h"')
    assert "with 999.h, there are more than 1000 source files" in mine("list").stderr


def test_nothing_is_included_from_the_working_directory(mine, nvrtc):
    Path("here.h").touch()
    mine.write("work.cu", '#include "here.h"\n' + SOURCE)
    assert 'source file "here.h"' in mine.failure()


def test_linked_kernels_are_cached_by_the_content_of_their_parts(mine, nvjitlink):
    mine.write("work.cu", "__device__ float one();\n" + SOURCE.replace("{}", "{ *out = one(); }"))
    mine.write("mine.plugin.ini", HEAD + "link = one.ptx\n" + BODY + CASE)
    for value in ("1", "2"):
        Path("one.cu").write_text(f"__device__ float one() {{ return {value}; }}")
        mine("link", "-c", "--arch", "sm_75", "one.cu", "-o", "窑 plugins/mine/one.ptx")
        [kernel] = mine.compile()["kernels"]
        assert kernel["compiled"] and kernel["registers"] > 0
    assert not mine.compile("mine", "--set", "libraries.nvjitlink=none")["kernels"][0]["compiled"]
    mine("link", "--arch", "sm_86", "one.cu", "-o", "finished")
    shutil.copy("finished", "窑 plugins/mine/one.ptx")
    assert "one.ptx is not relocatable" in mine.failure()


def test_a_case_with_nothing_to_compare_is_unchecked_and_a_wrong_one_fails(mine):
    cases = "[case two]\narguments = x=f32[3,5]\nexpect = out=f32[3]:values(0)\n"
    cases += "[case three]\narguments = x=absent.npy\n"
    mine.write("mine.plugin.ini", HEAD + BODY + CASE + cases)
    report = mine.json("selftest", "mine", "--device", "cpu", status=1)
    assert [case["result"] for case in report["cases"]] == ["unchecked", "skipped", "failed"]
    assert (report["passed"], report["unchecked"]) == (0, 1)
    assert "mine.plugin.ini:13: cannot read" in report["cases"][2]["reason"]
