#!/usr/bin/env python3
"""Times the yardstick's `dense.` rows in turn with eager PyTorch, in one run.

    build/venv/bin/python tests/bench/interleaved.py

A matrix product's time drifts by several percent with the card's power, so saved times cannot settle a
small difference. Here the two sides' CUDA graphs replay alternately, and see the same drift.
"""

import argparse
import json
import random
import re
import statistics
import sys
import time
from pathlib import Path

import rows_dense  # noqa: F401 (it adds the rows)
import torch
from timing import ROWS, save_rows

CALLS_PER_GRAPH = 4


def capture(call, input_sets):
    """The graph, and its outputs, which must live as long."""
    call(*input_sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [call(*input_sets[i % len(input_sets)]) for i in range(CALLS_PER_GRAPH)]
    return graph, outputs


def interleaved_us(captures, seconds):
    """The median microseconds of one call in each capture. They take their turns in a shuffled order."""
    order, shuffle = [*captures] * 3, random.Random(0).shuffle
    times = {label: [] for label in captures}
    deadline = time.perf_counter() + seconds
    while len(times[order[0]]) < 8 or time.perf_counter() < deadline:
        shuffle(order)
        marks = [torch.cuda.Event(True) for _ in range(len(order) + 1)]
        captures[order[-1]][0].replay()  # keeps the GPU busy while the timed ones are queued
        marks[0].record()
        for label, mark in zip(order, marks[1:]):
            captures[label][0].replay()
            mark.record()
        marks[-1].synchronize()
        for label, start, end in zip(order, marks, marks[1:]):
            times[label].append(start.elapsed_time(end) * 1e3 / CALLS_PER_GRAPH)
    return {label: statistics.median(values) for label, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", type=re.compile, help="a regular expression over row names")
    parser.add_argument("--seconds", default=1.0, type=float, help="how long to time each row")
    parser.add_argument("--save", type=Path, help="write the times to this JSON file")
    args = parser.parse_args()
    rows = [row for row in ROWS if args.only.search(row.name)]
    if not rows:
        return f"No row matches {args.only.pattern}"
    if not torch.cuda.is_available():
        return "The timings need a GPU"
    saved = json.loads(Path(__file__).with_name("peers-h100.json").read_text())
    print(f"Microseconds on {torch.cuda.get_device_name()}; Apex's were saved on {saved['card']}")
    gains, results = [], {}
    for row in rows:
        workload = row.build()
        input_sets = [workload.inputs() for _ in range(2)]
        calls = {"module": workload.call, "eager": workload.peers["eager"]}
        us = interleaved_us({label: capture(call, input_sets) for label, call in calls.items()}, args.seconds)
        gains.append(us["eager"] / us["module"])
        results[row.name] = {"us": us}
        apex = saved["rows"][row.name]["us"]["module"]
        times = "".join(f"  {label} {value:7.1f}" for label, value in us.items())
        print(f"{row.name:34}{times}  {gains[-1]:.3f}x  apex {apex:7.1f}", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(gains):.3f}x eager, worst {min(gains):.3f}x")
    if args.save:
        save_rows(args.save, results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
