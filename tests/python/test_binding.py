"""The kiln package without PyTorch."""

import builtins
import copy
import ctypes
import logging
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import kiln
from kiln import _native, _paths

X, WEIGHT = np.ones((2, 8, 5), np.float32), np.ones((8, 4), np.float32)
RAMP = [1, 2, 3, 4, 4]
Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


class Foreign:
    """An array of an unknown library, from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_calls_without_arrays_bring_no_array_library():
    manifest = "[a.b]\ninput x = f32 [n]\nsource = a.cu\nkernel = k(x)\ngrid = 1\nblock = 1"
    code = f"import sys, kiln; kiln.ops(); kiln.add_source('a', {manifest!r}, {{'a.cu': ''}}); "
    code += "print({'torch', 'numpy', 'cupy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_command_sees_this_environment():
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "kiln", *arguments], capture_output=True, text=True)

    assert kiln.__version__ in run("--version").stdout
    assert sys.prefix in run("config").stdout
    assert run("no-such-command").returncode == 2


def test_version_is_the_cores():
    assert kiln.__version__ == _native.api.version.decode()


def test_outputs_are_allocated_in_the_inputs_layout(providers):
    x = np.ones((2, 5, 8), np.float16).transpose(0, 2, 1)
    out = kiln.call("conv1d.forward", x, WEIGHT)
    assert (out.dtype, out.strides) == (x.dtype, x.strides)
    assert (out == RAMP).all()
    assert providers.of("conv1d.forward") == {"conv1d.cpu"}


def test_optional_outputs_are_made_on_request():
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 5)
    out, states = kiln.call("conv1d.forward", weight=WEIGHT[:1], x=x, final_states=kiln.NEW)
    assert out.tolist() == [[[0, 1, 3, 6, 10]]]
    assert states.tolist() == [[[2, 3, 4]]]


def test_negative_strides_and_a_given_output():
    x, out = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.zeros((1, 1, 5), np.float32)
    assert kiln.call("conv1d.forward", x[..., ::-1], WEIGHT[:1], out=out) is out
    assert out.tolist() == [[[4, 7, 9, 10, 6]]]


def test_unknown_libraries_bring_their_outputs():
    out = np.zeros_like(X)
    kiln.call("conv1d.forward", Foreign(X), WEIGHT, out=Foreign(out))
    assert (out == RAMP).all()
    with pytest.raises(kiln.UnsupportedError, match="pass the outputs in"):
        kiln.call("conv1d.forward", Foreign(X), WEIGHT)


def test_read_only_arrays_are_read_and_never_written():
    frozen = np.broadcast_to(np.ones_like(X), X.shape)
    with pytest.raises(kiln.InvalidError, match=r"out must be an array.*read-?only"):
        kiln.call("conv1d.forward", X, WEIGHT, out=frozen)
    assert (frozen == 1).all()
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert (kiln.call("conv1d.forward", frozen, WEIGHT) == RAMP).all()


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((X,), {}, "weight"),
        ((X, WEIGHT[:4]), {}, "weight"),
        ((X.astype(np.float64), WEIGHT), {}, "f64"),
        ((X.astype(np.complex64), WEIGHT), {}, "x "),
        ((X, [1, 2]), {}, "weight must be an array, and this list cannot be used"),
        ((X, WEIGHT, kiln.NEW), {}, "bias must be an array"),
        ((X, WEIGHT), {"silu": "false"}, "silu must be a bool"),
        ((X, WEIGHT), {"sulu": True}, "no parameter named sulu"),
        ((X, WEIGHT), {"x": X}, "x is given twice"),
        ((X, WEIGHT, *[None] * 40), {}, "takes at most 8 arguments, but got 42"),
        ((X, WEIGHT), {"out": X}, "out"),
    ],
)
def test_wrong_arguments(args, named, message):
    with pytest.raises(kiln.InvalidError, match=f"^conv1d.forward: .*{message}"):
        kiln.call("conv1d.forward", *args, **named)
    assert (X == 1).all()


def test_unknown_op():
    with pytest.raises(kiln.MissingError, match=r"conv1d\.froward"):
        kiln.call("conv1d.froward", X)
    with pytest.raises(kiln.InvalidError, match="NUL"):
        kiln.call("conv1d.forward\0", X, WEIGHT)


def test_calls_leak_no_references():
    x, out = X.copy(), X.copy()
    before = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(10):
        kiln.call("conv1d.forward", x, WEIGHT, out=out)
        with pytest.raises(kiln.InvalidError):
            kiln.call("conv1d.forward", x, WEIGHT, out=out, silu="no")
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before
    new, plain = kiln.call("conv1d.forward", x, WEIGHT), np.empty(1)
    assert sys.getrefcount(new) == sys.getrefcount(plain)


def test_lists_of_thousands(binding_plugin):
    xs = [np.full(i % 7, i, np.float32) for i in range(3000)]
    ys = [np.zeros_like(x) for x in xs]
    kiln.call("binding.scale", xs, np.array([3], np.float32), ys)
    assert all((y == 3 * x).all() for x, y in zip(xs, ys))
    assert [y.tolist() for y in kiln.call("binding.scale", xs[:3])] == [[], [2], [4, 4]]
    assert kiln.call("binding.scale", []) == []
    with pytest.raises(kiln.InvalidError, match="xs must be a list of arrays"):
        kiln.call("binding.scale", X)


def test_every_other_kind_of_argument(binding_plugin):
    seen = np.zeros(7, np.int64)
    arguments = (True, np.int64(-(2**40)), [1, 2**33], "né", bytearray(b"\0\1\2"), Callback(lambda _: 9))
    assert kiln.call("binding.echo", seen, *arguments) is None
    assert seen.tolist() == [1, -(2**40), 2**33 + 1, 3, 3, 9, 0]


@pytest.mark.parametrize(
    ("name", "value"),
    [("count", 1.5), ("count", 2**63), ("sizes", 3), ("text", "a\0b"), ("data", "text"), ("callback", print)],
)
def test_values_of_the_wrong_type(binding_plugin, name, value):
    with pytest.raises(kiln.InvalidError, match=f"binding.echo: {name} must be"):
        kiln.call("binding.echo", np.zeros(7, np.int64), **{name: value})


def test_the_gil_is_released_during_a_call(binding_plugin):
    seen = np.full(7, -1, np.int64)
    kiln.call("binding.echo", seen, callback=ctypes.pythonapi.PyGILState_Check)
    assert seen[5] == 0


def test_schemas():
    assert "conv1d.update" in kiln.ops()
    params = {param.name: param for param in kiln.schema("conv1d.update").params}
    assert (params["state"].direction, params["state"].shape) == ("inout", "pool dim state_len")
    assert (params["silu"].kind, params["silu"].optional, params["silu"].fallback) == ("bool", True, "false")


def test_configuration(reopen, tmp_path):
    config = tmp_path / "né kiln.ini"
    config.write_text("[kiln]\ndevice = cpu\n")
    kiln.open(config, isolated=True)

    def setting(key):
        return next(row for row in kiln.report("settings") if row["key"] == key)

    assert setting("device")["value"] == "cpu"
    assert config.name in setting("device")["origin"]
    kiln.configure("kiln", "device", "cuda:0")
    assert setting("device")["value"] == "cuda:0"
    kiln.configure("kiln", "device", None)
    assert setting("device")["value"] == "cpu"
    with pytest.raises(kiln.InvalidError, match="provder"):
        kiln.configure("conv1d.forward", "provder", "conv1d.cpu")


def test_a_failed_open_keeps_the_runtime(tmp_path):
    with pytest.raises(kiln.MissingError, match=r"absent\.ini"):
        kiln.open(tmp_path / "absent.ini")
    assert (kiln.call("conv1d.forward", X, WEIGHT) == RAMP).all()


def test_warnings_are_logged(reopen, tmp_path, caplog):
    (tmp_path / "100%s broken.so").write_text("not a library")
    with caplog.at_level(logging.WARNING, "kiln"):
        reopen({"plugins": {"path": tmp_path}})
    assert "100%s broken.so" in caplog.text


def test_libraries_are_not_sought_in_the_working_directory(monkeypatch, tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), "site-packages", str(packages)])
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert _paths.environment_folders() == [str(packages), sys.prefix]


@pytest.mark.gpu
def test_cupy_on_its_own_stream(providers):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(np.ones((2, 5, 8), np.float32)).transpose(0, 2, 1)
        weight = cupy.asarray(WEIGHT)
        out = kiln.call("conv1d.forward", x, weight)
        dx, dweight = kiln.call("conv1d.backward", x, weight, dout=x)
        results = [array.get(stream) for array in (out, dx, dweight)]
        stream.synchronize()
    assert isinstance(out, cupy.ndarray) and out.strides == x.strides
    assert (results[0] == RAMP).all() and (results[1] == RAMP[::-1]).all()
    assert (results[2] == [4, 6, 8, 10]).all()
    assert providers.of("conv1d.backward") == {"conv1d.cuda"}


def test_slips_of_type_are_explained():
    for settings in ({"kiln.device": "cpu"}, {"conv1d.forward": {"provider": None}}):
        with pytest.raises(kiln.InvalidError, match="expected"):
            kiln.open(settings=settings)
    with pytest.raises(kiln.InvalidError, match="expected a string"):
        kiln.call(b"conv1d.forward")


def test_new_survives_copying_and_a_star_import_hides_no_builtin():
    assert copy.deepcopy(kiln.NEW) is pickle.loads(pickle.dumps(kiln.NEW)) is kiln.NEW
    assert not set(kiln.__all__) & set(dir(builtins))


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_no_interrupt_is_lost_in_a_trace():
    x, weight = np.ones((1, 8, 50), np.float32), np.ones((8, 4), np.float32)
    former = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(30):
            with kiln.trace(), pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                for _ in range(100_000):
                    kiln.call("conv1d.forward", x, weight)
    finally:
        signal.signal(signal.SIGVTALRM, former)
