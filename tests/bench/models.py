"""Times unchanged transformers models on whichever causal_conv1d, mamba_ssm and fla Python imports.

    models.py --against tests/bench/models-h100.json
    models.py --against tests/bench/models-h100.json --plain      transformers' own PyTorch code

The models have real widths, four layers, random weights and a small vocabulary. Inference is in bf16;
training is in fp32 under bf16 autocast, with PyTorch's fused AdamW. Times are wall milliseconds in eager
mode, and for `decode` those of one token at batch 1. `first` is the seconds of a row's first call: for a new
user's wait, time that row alone with an empty KILN_CACHE. It checks no result.
"""

import argparse
import copy
import functools
import json
import re
import statistics
import sys
import time
from pathlib import Path

import torch
from timing import forbid_fallbacks, save_rows

VOCABULARY, LAYERS, PROMPT, TOKENS = 4096, 4, 128, 16
MODELS = {  # the class, its configuration's class, (batch, length), and the settings
    "mamba": ("MambaForCausalLM", "MambaConfig", (4, 1024), {"hidden_size": 1024, "initializer_range": 0.02}),
    "mamba2": (
        "Mamba2ForCausalLM",
        "Mamba2Config",
        (1, 4096),
        {
            "hidden_size": 1024,
            "num_heads": 32,
            "head_dim": 64,
            "n_groups": 1,
            "state_size": 128,
            "initializer_range": 0.02,
        },
    ),
    "qwen3_5": (
        "Qwen3_5ForCausalLM",
        "Qwen3_5TextConfig",
        (1, 4096),
        {
            "hidden_size": 2048,
            "intermediate_size": 6144,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 16,
            "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        },
    ),
}
PHASES = ("prefill", "decode", "train")


def measure(run, before=lambda: None, share=1):
    times = []
    while len(times) < 3 or (sum(times[1:]) < 1 and len(times) < 30):
        before()
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return {
        "ms": round(statistics.median(times[1:]) * 1e3 / share, 3),
        "peak_mb": torch.cuda.max_memory_allocated() >> 20,
        "first_s": round(times[0], 1),
    }


def rows_of(name, phases):
    import transformers  # only now, because it looks for the drop-ins as it loads

    model_class, config_class, shape, settings = MODELS[name]
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(vocab_size=VOCABULARY, num_hidden_layers=LAYERS, **settings)
    with torch.device("cuda"):  # which draws the weights many times faster
        trained = getattr(transformers, model_class)(config)
    model = copy.deepcopy(trained).to(torch.bfloat16).eval()
    trained.cpu()
    ids = torch.randint(3, VOCABULARY, shape, device="cuda")
    cache, last = "cache_params" if name.startswith("mamba") else "past_key_values", {}

    def prompt():
        last.update(model(input_ids=ids[:1, :PROMPT], use_cache=True))

    def decode():
        for step in range(TOKENS):
            last.update(model(input_ids=ids[:1, step : step + 1], use_cache=True, **{cache: last[cache]}))

    def train(optimizer):
        with torch.autocast("cuda", torch.bfloat16):
            loss = trained(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    rows = {}
    with torch.no_grad():
        if "prefill" in phases:
            rows["prefill"] = measure(lambda: model(input_ids=ids, use_cache=True))
        if "decode" in phases:
            rows["decode"] = measure(decode, prompt, TOKENS)
    model.cpu()
    if "train" in phases:
        optimizer = torch.optim.AdamW(trained.cuda().train().parameters(), lr=1e-4, fused=True)
        rows["train"] = measure(functools.partial(train, optimizer))
    return {f"{name}.{phase}": row for phase, row in rows.items()}


def describe(title, row, peers):
    line = f"{title:16} {row['ms']:9.2f} ms {row['peak_mb']:6} MB  first {row['first_s']:5.1f} s"
    for who, peer in peers.items():
        line += (
            f"  {peer['ms'] / row['ms']:.2f}x {who} ({row['peak_mb'] / peer['peak_mb']:.0%} of its memory)"
        )
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression over models' or rows' names")
    parser.add_argument("--plain", action="store_true", help="hide the three packages")
    parser.add_argument("--label", default="kiln", help="the name to save the rows under")
    parser.add_argument("--save", type=Path, help="add the rows to this JSON file")
    parser.add_argument("--against", type=Path, help="print speed-ups over each entry of a saved file")
    args = parser.parse_args()
    if args.plain:
        sys.modules.update(dict.fromkeys(["causal_conv1d", "mamba_ssm", "fla"]))
    forbid_fallbacks()
    card, is_wanted = torch.cuda.get_device_name(), re.compile(args.only).search
    peers = json.loads(args.against.read_bytes()) if args.against else {"card": card, "rows": {}}
    saved = (
        json.loads(args.save.read_bytes()) if args.save and args.save.exists() else {"card": card, "rows": {}}
    )
    for file, contents in (args.against, peers), (args.save, saved):
        if contents["card"] != card:
            parser.error(f"{file} was measured on {contents['card']}, not on {card}")
    for name in MODELS:
        phases = [phase for phase in PHASES if is_wanted(name) or is_wanted(f"{name}.{phase}")]
        if not phases:
            continue
        for title, row in rows_of(name, phases).items():
            print(describe(title, row, peers["rows"].get(title, {})), flush=True)
            saved["rows"].setdefault(title, {})[args.label] = row
        torch.cuda.empty_cache()
        if args.save:
            save_rows(args.save, saved["rows"])


if __name__ == "__main__":
    main()
