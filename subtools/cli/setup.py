"""Tools for getting started with an installation."""

import json
import shlex

from subtools.cli.parsing import Parser
from subtools.recipes.new_recipe import copy_recipe, recipe_names
from subtools.system.doctor import examine


def new_recipe(argv: list[str]) -> None:
    """Make a recipe folder of your own.

    It runs wherever subtools is installed: `cd DIR && bash run.sh`.

    Example:
      subtools new-recipe --from librispeech mine
    """
    parser = Parser(new_recipe)
    parser.output("dir", "the folder to make")
    parser.option("--from", "the recipe to start from", default="quickstart", choices=recipe_names(), dest="source")
    args = parser.parse(argv)
    copy_recipe(args.source, args.dir)
    print(f"cd {shlex.quote(str(args.dir))} && bash run.sh    # its settings are in conf/experiment.yaml")


def doctor(argv: list[str]) -> int:
    """Report the devices, codecs and extras that are here.

    It also looks for schedulers, and fails only if something required is broken.

    Example:
      subtools doctor
    """
    parser = Parser(doctor)
    parser.json_option()
    args = parser.parse(argv)
    report = examine(_devices)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        for name, facts in report.items():
            print(name, *(f"  {key:<15} {value}" for key, value in facts.items()), sep="\n")
    return int(any("broken" in facts for facts in report.values()))


def _devices() -> dict[str, str]:
    from subtools.nnet.devices import device_facts  # here, so that a broken torch is reported like any other fault

    return device_facts()
