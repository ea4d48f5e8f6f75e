"""Time PyTorch's distributed training step on CPU cores, with DDP or as a pipeline.

The peer of `dmlbench train --strategy vertical|horizontal`. Each rank is a process on a core of
its own, over gloo. PyTorch gets fused SGD, huge pages and a batch that is already in memory.
Prints one JSON object for each setting, with the median over steps of the slowest rank's time.

    python torch_cpu_step.py vertical --batch 512
    python torch_cpu_step.py horizontal --cuts 1 --microbatches 2 4 8
"""

import argparse
import functools
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch_gpu_step import build

SCHEDULES = {"gpipe": ScheduleGPipe, "1f1b": Schedule1F1B}
BUCKET_MEGABYTES = (2, 25)
WARMUP = 3

Step = Callable[[], None]
Settings = Iterator[tuple[dict[str, object], Step]]


def descend(model: nn.Module, backward: Callable[[], object]) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        backward()
        optimizer.step()

    return step


def vertical(options: argparse.Namespace, rank: int) -> Settings:
    for megabytes in BUCKET_MEGABYTES:
        model, shape, classes = build(options.model)
        rows = options.batch // options.ranks
        inputs, labels = torch.randn(rows, *shape), torch.randint(classes, (rows,))
        replica = nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=megabytes, gradient_as_bucket_view=True, static_graph=True
        )
        backward = functools.partial(backward_through, replica, inputs, labels)
        yield {"bucket_cap_mb": megabytes}, descend(replica, backward)


def backward_through(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    nn.functional.cross_entropy(model(inputs), labels).backward()


def horizontal(options: argparse.Namespace, rank: int) -> Settings:
    for name, microbatches in itertools.product(SCHEDULES, options.microbatches):
        model, shape, classes = build(options.model)
        # Every dense layer but the last is followed by its ReLU.
        edges = [0, *(2 * cut for cut in options.cuts), None]
        part = nn.Sequential(*list(model.children())[edges[rank] : edges[rank + 1]])
        stage = PipelineStage(part, rank, options.ranks, torch.device("cpu"))
        schedule = SCHEDULES[name](stage, microbatches, loss_fn=nn.functional.cross_entropy)
        inputs = [torch.randn(options.batch, *shape)] if stage.is_first else []
        labels = torch.randint(classes, (options.batch,)) if stage.is_last else None
        backward = functools.partial(schedule.step, *inputs, target=labels, return_outputs=False)
        yield {"schedule": name, "microbatches": microbatches}, descend(part, backward)


def seconds_per_step(step: Step, steps: int) -> float:
    for _ in range(WARMUP):
        step()
    dist.barrier()
    moments = [time.perf_counter()]
    for _ in range(steps):
        step()
        moments.append(time.perf_counter())
    seconds = torch.tensor(moments, dtype=torch.float64).diff()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds.quantile(0.5))


def run_rank(rank: int, options: argparse.Namespace, folder: str) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    settings = vertical if options.strategy == "vertical" else horizontal
    for setting, step in settings(options, rank):
        seconds = seconds_per_step(step, options.steps)
        if rank == 0:
            print(json.dumps({"setting": setting, "seconds": seconds}), flush=True)
    # Tearing the process group down after DDP has used it can hang.
    dist.barrier()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategy", choices=["vertical", "horizontal"])
    parser.add_argument("--model", default="mlp:784-1024-1024-10", help="mlp:WIDTHS")
    parser.add_argument("--batch", type=int, default=256, help="over all ranks")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--cuts", type=int, nargs="+", default=[1])
    parser.add_argument("--microbatches", type=int, nargs="+", default=[2, 4, 8])
    options = parser.parse_args()
    if options.strategy == "horizontal" and len(options.cuts) != options.ranks - 1:
        parser.error(f"{options.ranks} ranks need {options.ranks - 1} cuts")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (options, folder), options.ranks)


if __name__ == "__main__":
    main()
