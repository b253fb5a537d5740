"""What a row of the yardstick is, and how it is timed."""

import contextlib
import importlib
import importlib.util
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

BF16, F32 = torch.bfloat16, torch.float32


def rand(*shape, dtype=BF16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


def graph_us(call, input_sets):
    """Median GPU microseconds of one call."""
    input_sets = input_sets * max(1, 8 // len(input_sets))
    for inputs in input_sets[:3]:
        call(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [call(*inputs) for inputs in input_sets]  # kept alive, so that outputs rotate too
    times = []
    for _ in range(12):
        start, end = torch.cuda.Event(True), torch.cuda.Event(True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / len(outputs))
    return statistics.median(times[2:])


def eager_us_in_turn(functions, input_sets, calls=50, rounds=28):
    """Median wall microseconds of one eager call of each, by name. Taking turns, they see the same noise."""
    times = {label: [] for label in functions}
    for _ in range(rounds):
        for label, function in functions.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                function(*input_sets[0])
            torch.cuda.synchronize()
            times[label].append((time.perf_counter() - start) * 1e6 / calls)
    return {label: statistics.median(values[2:]) for label, values in times.items()}


def eager_us(call, input_sets, calls=200):
    return eager_us_in_turn({"": call}, input_sets, calls, rounds=7)[""]


@dataclass
class Workload:
    inputs: Callable  # makes one set of arguments
    call: Callable  # the module under test
    peers: dict = field(default_factory=dict)  # other ways to do the same, by name
    bytes: int = 0  # the least memory traffic
    flops: int = 0
    exps: int = 0  # exponentials, and other work for the special function units
    timer: Callable = graph_us
    max_sets: int = 64
    in_turn: bool = False  # eager calls, always timed in turn with the peers
    context: Callable = contextlib.nullcontext  # entered once, around all the calls


@dataclass
class Row:
    name: str
    build: Callable  # gives a Workload, or raises ImportError if the module under test is absent
    is_neighbour: bool


ROWS = []


def row(name, neighbour=False):
    """Adds the decorated function as a row. A neighbour has no saved peer time, and runs only on request."""
    return lambda build: ROWS.append(Row(name, build, neighbour))


def largest_input(workload):
    """Its dtype and shape, by which a table says what a row measures. Lists of tensors have none."""
    tensors = [each for each in workload.inputs() if isinstance(each, torch.Tensor)]
    if not tensors:
        return ""
    largest = max(tensors, key=torch.numel)
    return f"{str(largest.dtype).removeprefix('torch.')} {tuple(largest.shape)}"


def save_rows(file, rows, **facts):
    """One line for each row, so that a diff of two runs is readable."""
    head = {"card": torch.cuda.get_device_name(), "torch": torch.__version__, **facts}
    rounded = json.loads(json.dumps([head, rows]), parse_float=lambda text: round(float(text), 3))
    head, rows = (
        [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items()] for part in rounded
    )
    file.write_text("{" + ", ".join(head) + ', "rows": {\n ' + ",\n ".join(rows) + "\n}}\n", encoding="utf-8")


def compiled(function):
    return torch.compile(function, dynamic=False)


def late(module, function):
    """A function of an optional peer library, imported at its first call."""
    return lambda *args, **options: getattr(importlib.import_module(module), function)(*args, **options)


def set_fallback(value):
    """The originals are timed without Kiln."""
    if importlib.util.find_spec("kiln"):
        importlib.import_module("kiln").configure("kiln", "fallback", value)


def forbid_fallbacks():
    """So that plain PyTorch is never timed as Kiln's kernel."""
    set_fallback("error")
