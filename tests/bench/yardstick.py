#!/usr/bin/env python3
"""Times the benchmark workloads on whichever `causal_conv1d` and Apex modules Python imports.

    build/venv/bin/python tests/bench/yardstick.py --against tests/bench/peers-h100.json
    PYTHONPATH=<the originals> python tests/bench/yardstick.py --peers --save peers.json

GPU rows are CUDA-graph replays over rotating random inputs (more than L2 holds); `host.` rows are
the wall time of one eager call. `floor` is the least traffic at the copy bandwidth measured in the
same run, the arithmetic at the measured bf16 GEMM rate, or the exponentials at 16 a clock on each
multiprocessor, whichever takes longest. It only times: it checks no result.
Each rows_*.py beside this file adds a family of rows.
"""

import argparse
import importlib
import json
import math
import re
import statistics
import sys
import time
from pathlib import Path

import torch
from timing import ROWS, eager_us_in_turn, forbid_fallbacks, graph_us, largest_input, rand, save_rows

ROTATED_BYTES = 256 << 20


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", type=re.compile, help="a regular expression over row names")
    parser.add_argument("--neighbours", action="store_true", help="add shapes that have no saved peer time")
    parser.add_argument("--list", action="store_true", help="print the rows' names; needs no GPU")
    parser.add_argument("--warm", action="store_true", help="time only each row's first call, which compiles")
    parser.add_argument("--peers", nargs="*", help="time these too, or all: eager, compiled, liger, fla, ...")
    parser.add_argument("--save", type=Path, help="write the times to this JSON file")
    parser.add_argument("--against", type=Path, help="print speed-ups over the fastest times in such a file")
    return parser.parse_args()


def chosen_rows(args):
    return [row for row in ROWS if args.only.search(row.name) and (args.neighbours or not row.is_neighbour)]


def best_peer_times(file, card):
    saved = json.loads(file.read_text())
    if saved["card"] != card:
        print(f"No speed-ups: {file} was measured on {saved['card']}, not on {card}")
        return {}
    return {name: min(row["us"].values()) for name, row in saved["rows"].items() if row["us"]}


def ceilings():
    """The bytes, bf16 operations and exponentials per microsecond that this card reaches."""
    source, target, square = rand(1 << 29), rand(1 << 29), rand(8192, 8192)
    # A captured copy_ runs on the copy engine, which is slower than a kernel.
    bandwidth = 4 * source.numel() / graph_us(lambda: torch.neg(source, out=target), [()])
    card = torch.cuda.get_device_properties(0)
    exp_rate = 16 * card.multi_processor_count * getattr(card, "clock_rate", math.inf) / 1e3
    return bandwidth, 2 * 8192**3 / graph_us(torch.matmul, [(square, square.T)]), exp_rate


def first_call_seconds(workload):
    inputs = workload.inputs()
    torch.cuda.synchronize()
    start = time.perf_counter()
    workload.call(*inputs)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def chosen_peers(workload, labels):
    if labels is None:
        return {}
    return {label: call for label, call in workload.peers.items() if label in labels or not labels}


def measure(workload, peer_labels):
    """Microseconds for the module and for each chosen peer. One that fails is left out."""
    sets = min(workload.max_sets, 1 + ROTATED_BYTES // (workload.bytes or ROTATED_BYTES))
    input_sets = [workload.inputs() for _ in range(max(2, sets))]
    if workload.in_turn:
        return eager_us_in_turn({"module": workload.call, **workload.peers}, input_sets)
    times = {}
    for label, call in {"module": workload.call, **chosen_peers(workload, peer_labels)}.items():
        try:
            times[label] = workload.timer(call, input_sets)
        except Exception as error:
            print(f"  {label} failed: {type(error).__name__}: {str(error)[:300]}")
    return times


def describe(name, floor, times, best_peer):
    line = f"{name:34} floor {floor:7.1f}" + "".join(f"  {label} {us:7.1f}" for label, us in times.items())
    if floor and "module" in times:
        line += f"  {floor / times['module']:4.0%} of limit"
    if best_peer and "module" in times:
        line += f"  {best_peer / times['module']:.2f}x best peer"
    return line


def summarise(results, peers):
    families = {}
    for name, result in results.items():
        if name in peers and "module" in result["us"]:
            families.setdefault(name.split(".")[0], []).append(peers[name] / result["us"]["module"])
    for family, gains in families.items():
        mean = statistics.geometric_mean(gains)
        print(f"{family}: {len(gains)} rows, geometric mean {mean:.2f}x best peer, worst {min(gains):.2f}x")


def main(description):
    """Runs the rows that have been added so far."""
    args = parse_arguments(description)
    rows = chosen_rows(args)
    if not rows:
        return f"No row matches {args.only.pattern}"
    if args.list:
        print("\n".join(row.name for row in rows))
        return 0
    if not torch.cuda.is_available():
        return "The yardstick needs a GPU"
    forbid_fallbacks()
    card = torch.cuda.get_device_name()
    peers = best_peer_times(args.against, card) if args.against else {}
    bandwidth, rate, exp_rate = ceilings()
    print(f"{card}: copy {bandwidth / 1e6:.2f} TB/s, bf16 {rate / 1e6:.0f} TFLOP/s")
    results = {}
    for row in rows:
        torch.compiler.reset()
        try:
            workload = row.build()
        except ImportError as error:
            print(f"{row.name:34} skipped: {error}")
            continue
        if args.warm:
            print(f"{row.name:34} first call {first_call_seconds(workload):5.1f} s", flush=True)
            continue
        with workload.context():
            times = measure(workload, args.peers)
        floor = max(workload.bytes / bandwidth, workload.flops / rate, workload.exps / exp_rate)
        results[row.name] = {"input": largest_input(workload), "floor": floor, "us": times}
        print(describe(row.name, floor, times, peers.get(row.name)), flush=True)
        if args.save:
            save_rows(args.save, results, copy_tb_per_s=bandwidth / 1e6)
        torch.cuda.empty_cache()
    summarise(results, peers)
    return int(any("module" not in result["us"] for result in results.values()))


if __name__ == "__main__":
    for family in sorted(Path(__file__).parent.glob("rows_*.py")):
        importlib.import_module(family.stem)
    sys.exit(main(__doc__))
