"""Time PyTorch's training step on one GPU, eagerly and as a CUDA graph.

The peer of `dmlbench train --device cuda`. PyTorch gets its fastest settings: fused SGD, cuDNN's
autotuner with every algorithm allowed, both image layouts, and one batch that is already on the
GPU. Prints a Markdown table; with --against, dmlbench's times and speedups are in it too.

    python torch_gpu_step.py --model mlp:784-1024-1024-10 --batch 256 --precision fp32 bf16
"""

import argparse
import itertools
import json
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

VGG_BLOCKS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
VGG_FILTERS = (64, 128, 256, 512, 512)
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
ROUNDS = 5

Step = Callable[[], object]


def dense_layers(widths: list[int]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return layers[:-1]


def build(name: str) -> tuple[nn.Module, tuple[int, ...], int]:
    """The model, the shape of one sample, and the number of classes."""
    if name not in VGG_BLOCKS:
        widths = [int(width) for width in name.removeprefix("mlp:").split("-")]
        return nn.Sequential(*dense_layers(widths)), (widths[0],), widths[-1]
    layers: list[nn.Module] = []
    channels = 3
    for depth, filters in zip(VGG_BLOCKS[name], VGG_FILTERS, strict=True):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(inplace=True)]
            channels = filters
        layers.append(nn.MaxPool2d(2))
    head = dense_layers([channels * 7 * 7, 4096, 4096, 1000])
    return nn.Sequential(*layers, nn.Flatten(), *head), (3, 224, 224), 1000


def training_step(options: argparse.Namespace, precision: str, layout: str) -> Step:
    torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    with torch.device("cuda"):
        model, shape, classes = build(options.model)
        inputs = torch.randn(options.batch, *shape)
        labels = torch.randint(classes, (options.batch,))
    if layout == "nhwc":
        model.to(memory_format=LAYOUTS[layout])
        inputs = inputs.contiguous(memory_format=LAYOUTS[layout])
    optimizer = torch.optim.SGD(
        model.parameters(), lr=options.lr, momentum=options.momentum, fused=True
    )

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16"):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()

    return step


def as_graph(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def seconds_per_step(step: Step, steps: int) -> float:
    """The median over rounds, with no event or wait between the steps of a round."""
    for _ in range(3):
        step()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    events[0].record()
    for event in events[1:]:
        for _ in range(steps):
            step()
        event.record()
    torch.cuda.synchronize()
    rounds = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return float(statistics.median(rounds)) / 1e3 / steps


def fastest_steps(options: argparse.Namespace, precision: str) -> tuple[float, float]:
    """Seconds of an eager step and of a graph's, each in the layout that suits it best."""
    eager, graph = [], []
    for layout in LAYOUTS if options.model in VGG_BLOCKS else ["nchw"]:
        step = training_step(options, precision, layout)
        eager.append(seconds_per_step(step, options.steps))
        graph.append(seconds_per_step(as_graph(step), options.steps))
    return min(eager), min(graph)


def dmlbench_steps(export: Path) -> dict[str, float]:
    """Seconds of a step by precision. A case leaves out its default, fp32."""
    rows = json.loads(export.read_text())
    return {
        row["case"].get("precision", "fp32"): row["estimate"]
        for row in rows
        if row["metric"] == "time"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="mlp:WIDTHS, vgg16 or vgg19")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument(
        "--precision", nargs="+", choices=["fp32", "tf32", "bf16"], default=["fp32"]
    )
    parser.add_argument("--steps", type=int, default=100, help="steps in each timed round")
    parser.add_argument("--lr", type=float, default=0.001)
    parser.add_argument("--momentum", type=float, default=0.9)
    parser.add_argument("--against", type=Path, help="`dmlbench export --format json` of the same")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    ours = dmlbench_steps(options.against) if options.against else {}
    print(f"{options.model}, batch {options.batch}, on {torch.cuda.get_device_name()}")
    print(f"PyTorch {torch.__version__}; microseconds per step\n")
    print("| precision | eager | graph | dmlbench | over eager | over graph |")
    print("|---|--:|--:|--:|--:|--:|")
    for precision in options.precision:
        peers = fastest_steps(options, precision)
        cells = [precision, *(f"{seconds * 1e6:.1f}" for seconds in peers)]
        if (seconds := ours.get(precision)) is not None:
            cells += [f"{seconds * 1e6:.1f}", *(f"{peer / seconds:.2f}" for peer in peers)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
