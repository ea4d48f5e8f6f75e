"""Race dmlbench against PyTorch on the same two cores, in alternating launches.

Both sides try their settings (DDP's bucket size; schedule and microbatches), and each is
represented by its best. Run it with a Python that has PyTorch.

    python race_torch.py vertical --batch 512
    python race_torch.py horizontal --model mlp:784-1024-1024-1024-1024-10 --cut 2
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from math import comb
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

MICROBATCHES = ["2", "4", "8"]

Times = dict[str, float]


def output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def train_once(binary: str, *flags: str) -> list[dict[str, Any]]:
    """The exported rows of one launch of `dmlbench train`."""
    with tempfile.TemporaryDirectory() as folder:
        results = f"{folder}/launch.h5"
        output(binary, "train", *flags, "--launches", "1", "--out", results)
        return list(json.loads(output(binary, "export", results, "--format", "json")))


def common_flags(options: argparse.Namespace) -> list[str]:
    flags = ["--model", options.model, "--batch", options.batch, "--steps", options.steps]
    return [*flags, "--ranks", "2", "--cuts", options.cut]


def time_torch(options: argparse.Namespace) -> Times:
    script = str(Path(__file__).with_name("torch_cpu_step.py"))
    flags = [*common_flags(options), "--microbatches", *MICROBATCHES]
    rows = map(json.loads, output(sys.executable, script, options.strategy, *flags).splitlines())
    return {json.dumps(row["setting"]): row["seconds"] for row in rows}


def time_dmlbench(options: argparse.Namespace) -> Times:
    flags = [*common_flags(options), "--strategy", options.strategy, "--eval-every", "0"]
    if options.strategy == "horizontal":
        flags += ["--schedule", "gpipe,1f1b", "--microbatches", ",".join(MICROBATCHES)]
    rows = train_once(options.binary, *flags)
    times = {}
    for row in (row for row in rows if row["metric"] == "time"):
        setting = {k: v for k, v in row["case"].items() if k in ("schedule", "microbatches")}
        times[json.dumps(setting)] = row["estimate"]
    return times


def best(name: str, launches: list[Times]) -> list[float]:
    by_setting = defaultdict(list)
    for launch in launches:
        for setting, seconds in launch.items():
            by_setting[setting].append(seconds)
    setting, times = min(by_setting.items(), key=lambda item: geometric_mean(item[1]))
    print(f"{name}: {geometric_mean(times) * 1e3:.1f} ms a step, with {setting}")
    return times


def median_interval(ordered: list[float]) -> str:
    """The sign test's 95% interval, which needs six values and assumes no distribution."""
    count = len(ordered)
    tails = (sum(comb(count, k) for k in range(skip + 1)) / 2**count for skip in range(count))
    skip = sum(tail <= 0.025 for tail in tails) - 1
    return f" [{ordered[skip]:.2f}, {ordered[-1 - skip]:.2f}]" if skip >= 0 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategy", choices=["vertical", "horizontal"])
    parser.add_argument("--binary", default="target/release/dmlbench")
    parser.add_argument("--model", default="mlp:784-1024-1024-10")
    parser.add_argument("--batch", default="256", help="over both ranks")
    parser.add_argument("--cut", default="1", help="layers in the first stage")
    parser.add_argument("--steps", default="20")
    parser.add_argument("--launches", type=int, default=10)
    options = parser.parse_args()

    pairs = []
    for number in range(1, options.launches + 1):
        pairs.append((time_torch(options), time_dmlbench(options)))
        peer, own = (min(times.values()) * 1e3 for times in pairs[-1])
        print(f"pair {number}: PyTorch {peer:.1f} ms, dmlbench {own:.1f} ms", flush=True)
    theirs = best("PyTorch", [pair[0] for pair in pairs])
    ours = best("dmlbench", [pair[1] for pair in pairs])
    ratios = sorted(peer / own for peer, own in zip(theirs, ours, strict=True))
    print(
        f"speedup in {len(ratios)} pairs of launches: median {median(ratios):.2f}"
        f"{median_interval(ratios)}, geometric mean {geometric_mean(ratios):.2f}, "
        f"from {ratios[0]:.2f} to {ratios[-1]:.2f}"
    )


if __name__ == "__main__":
    main()
