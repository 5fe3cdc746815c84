"""Prints the programs that a run's compiled functions are lowered to on this machine.

python scripts/show_native.py algo=ppo env=CartPole-v1 network=lstm
"""

import sys

from benchmark_bound import built_from, config_of

from rltrain.compile.native.building import show


def main(words: list[str]) -> None:
    with built_from(config_of(words)) as built:
        for program in built.compiler.programs:
            print(f"# {program.name}\n{show(program.function)}\n")


if __name__ == "__main__":
    main([*sys.argv[1:], "device=cpu"])
