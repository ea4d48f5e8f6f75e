"""Race dmlbench against PyTorch on a small Llama, on two cores, in alternating launches.

Run it with a Python that has PyTorch, or name several builds: the fastest one counts.

    python race_transformer.py one ddp tensor fsdp
    python race_transformer.py one --compile --python mkl/bin/python openblas/bin/python
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from race_torch import median_interval, output, train_once

# Each layout's ranks, and how dmlbench is told to do the same.
LAYOUTS = {
    "one": ("1", []),
    "ddp": ("2", []),
    "tensor": ("2", ["--tensor-parallel", "2"]),
    "fsdp": ("2", ["--zero", "3"]),
}


def common_flags(options: argparse.Namespace, layout: str) -> list[str]:
    flags = ["--model", options.model, "--sequence", options.sequence, "--batch", options.batch]
    return [*flags, "--steps", options.steps, "--ranks", LAYOUTS[layout][0]]


def time_torch(options: argparse.Namespace, layout: str, python: str) -> float:
    flags = common_flags(options, layout) + ["--compile"] * options.compile
    flags += [] if layout == "one" else ["--layout", layout]
    lines = output(python, str(Path(__file__).with_name("torch_transformer_step.py")), *flags)
    return median(float(line.split()[1]) for line in lines.splitlines() if line.startswith("step "))


def time_dmlbench(options: argparse.Namespace, layout: str) -> float:
    flags = [*common_flags(options, layout), *LAYOUTS[layout][1], "--eval-every", "0"]
    flags += ["--optimizer", "adamw", "--lr", "1e-4", "--weight-decay", "0.01"]
    rows = train_once(options.binary, *flags)
    return next(row["estimate"] for row in rows if row["metric"] == "time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="+", choices=LAYOUTS)
    parser.add_argument("--binary", default="target/release/dmlbench")
    parser.add_argument("--python", nargs="+", default=[sys.executable])
    parser.add_argument(
        "--model", default="llama:layers=4,hidden=512,heads=8,kv-heads=4,ffn=1408,vocab=4096"
    )
    parser.add_argument("--sequence", default="256")
    parser.add_argument("--batch", default="4", help="over all ranks")
    parser.add_argument("--steps", default="5")
    parser.add_argument("--launches", type=int, default=6)
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile")
    options = parser.parse_args()

    for layout in options.layouts:
        peers: dict[str, list[float]] = {python: [] for python in options.python}
        ours = []
        for _ in range(options.launches):
            for python, times in peers.items():
                times.append(time_torch(options, layout, python))
            ours.append(time_dmlbench(options, layout))
        theirs = min(peers.values(), key=median)
        ratios = sorted(peer / own for peer, own in zip(theirs, ours, strict=True))
        builds = " or ".join(f"{median(times) * 1e3:.0f}" for times in peers.values())
        print(
            f"{layout}: PyTorch {builds} ms, dmlbench {median(ours) * 1e3:.0f} ms; speedup in "
            f"{len(ratios)} pairs of launches: median {median(ratios):.2f}{median_interval(ratios)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
