"""Print how well the surveys of measure-fabric.sh, on standard input, found their faults.

python fabric-figures.py 'KIND:HOST,HOST ...' RUNS
"""

import json
import sys


def span(values: list[float]) -> str:
    return f"{min(values):.3g} to {max(values):.3g}" if values else "none"


def main() -> bool:
    """Whether every run ended, and named its faults and nothing else."""
    expected, runs = set(sys.argv[1].split()), int(sys.argv[2])
    # Each run prints one object, whose opening brace alone starts a line.
    objects = f"\n{sys.stdin.read()}".split("\n{")[1:]
    surveys = [json.loads("{" + text)["surveys"][0] for text in objects]
    if not surveys:
        raise SystemExit("No run printed a survey.")
    missed = false = 0
    for survey in surveys:
        named = {f"{one['kind']}:{','.join(one['hosts'])}" for one in survey["suspects"]}
        missed += bool(expected - named)
        false += bool(named - expected)
        if named != expected:
            print(survey["conclusion"])
    faults = f"{missed} missed a fault, {false} gave a false name"
    ratios = [one["ratio"] for survey in surveys for one in survey["suspects"] if one["ratio"]]
    print(f"{len(surveys)} runs, {surveys[0]['evidence']}: {faults}")
    print("healthy median, MB/s:", span([one["healthy"]["bandwidth"] / 1e6 for one in surveys]))
    print("suspects over it:", span(ratios))
    for key in ["rounds", "smallest_node_fault", "smallest_link_fault"]:
        print(f"{key.replace('_', ' ')}:", span([one[key] for one in surveys]))
    return missed + false == 0 and len(surveys) == runs


if __name__ == "__main__":
    sys.exit(not main())
