"""Hold dmlbench against `transformers` on a pretrained model and real text, over two ranks.

It compares the first loss, trains a few steps, and has `transformers` load what was saved. Run it
with a Python that has PyTorch and `transformers`, on a text that the model does not know by heart.

    python check_pretrained.py distilbert/distilgpt2 docs/architecture.md -- --tensor-parallel 2
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from race_torch import train_once
from transformers import AutoModelForCausalLM, AutoTokenizer

SEQUENCE, BATCH = 64, 2


def loss_of(folder: str, tokens: list[int]) -> float:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    rows = torch.tensor(tokens).unfold(0, SEQUENCE + 1, SEQUENCE)
    with torch.no_grad():
        logits = model(rows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the Hugging Face Hub")
    parser.add_argument("text", type=Path)
    parser.add_argument("flags", nargs="*", help="the layout, for dmlbench train")
    parser.add_argument("--binary", default="target/release/dmlbench")
    options = parser.parse_args()
    source = snapshot_download(
        options.model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]
    )
    words = " ".join(options.text.read_text().split())
    tokens = AutoTokenizer.from_pretrained(source)(words, verbose=False).input_ids
    held_out = tokens[-BATCH * SEQUENCE - 1 :]

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/train.npy", tokens[: -len(held_out)])
        np.save(f"{folder}/test.npy", held_out)

        def test_loss(*flags: str) -> float:
            common = ["--model", source, "--init", source, "--ranks", "2", *options.flags]
            common += ["--data", f"{folder}/train.npy", "--test-data", f"{folder}/test.npy"]
            common += ["--sequence", str(SEQUENCE), "--batch", str(BATCH), "--warmup", "0"]
            rows = train_once(options.binary, *common, *flags)
            return next(row["estimate"] for row in rows if row["metric"] == "test_loss")

        before = test_loss("--steps", "1", "--lr", "0", "--momentum", "0")
        training = ["--steps", "12", "--optimizer", "adamw", "--lr", "3e-5", "--clip-norm", "1"]
        after = test_loss(*training, "--save", f"{folder}/trained/")
        expected = [loss_of(source, held_out), loss_of(f"{folder}/trained", held_out)]
    for when, own, theirs in zip(["before", "after"], [before, after], expected, strict=True):
        print(f"loss on held-out text {when} training: {own:.6f}, by transformers {theirs:.6f}")
    if max(abs(before - expected[0]), abs(after - expected[1])) > 1e-3 or after >= before:
        sys.exit("the losses differ, or did not fall")


if __name__ == "__main__":
    main()
