"""The tools for other people's models."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from subtools.cli.parsing import Parser
from subtools.errors import suggestion
from subtools.kaldi.options import find_conf

if TYPE_CHECKING:
    from subtools.tasks.speaker.published.catalogue import Entry


def list_models(argv: list[str]) -> None:
    """List the published models that work by name.

    Wherever a tool takes MODEL, it may be one of these names, or hf:owner/name.

    Example:
      subtools list-models
      subtools verify campplus a.wav b.wav
    """
    parser = Parser(list_models)
    parser.json_option()
    args = parser.parse(argv)

    from subtools.reports.text_table import aligned
    from subtools.tasks.speaker.published.catalogue import catalogue

    entries = catalogue().values()
    if args.json:
        print(json.dumps([_facts(entry) for entry in entries], indent=2))
        return
    rows = [("name", "network", "parameters", "EER", "cached", "licence", "training data"), *map(_row, entries)]
    print(*aligned(rows), sep="\n")
    print("\nEER is the publisher's, on VoxCeleb1-O. * marks what is known only from third parties.")
    print("--json adds the addresses, hashes and notes.")


def _facts(entry: "Entry") -> dict[str, object]:
    from subtools.tasks.speaker.published import cache

    facts = {name: value for name, value in asdict(entry).items() if name != "config"}
    directory = cache.cached_directory(entry.name)
    return facts | {"cached": str(directory) if directory.exists() else None}


def _row(entry: "Entry") -> tuple[str, ...]:
    from subtools.tasks.speaker.published import cache

    def marked(field: str, text: str) -> str:
        return f"{text}*" if field in entry.unconfirmed else text

    return (
        entry.name,
        entry.network,
        f"{entry.parameters:g} M",
        marked("eer", f"{entry.eer:.2f}%") if entry.eer else "-",
        "yes" if cache.cached_directory(entry.name).exists() else "no",
        marked("licence", entry.licence),
        marked("training_data", entry.training_data),
    )


def import_model(argv: list[str]) -> None:
    """Make a model directory from another toolkit's model.

    It may be a file, a folder or an archive. None of its code is run.
    `auto` tells the toolkit from the content. SOURCE may also be a published model's name, for a copy of your own.
    A model of ASV-Subtools without config/feat_conf.yaml needs --config. Sliding CMN over 300 frames follows that.

    Example:
      subtools import-model auto voxceleb_resnet34 exp/resnet34
      subtools import-model auto 0007_voxceleb_v2_1a.tar.gz exp/xvector
      subtools import-model auto StyleTTS2/Utils/ASR exp/aligner
      subtools import-model asv-subtools --config mfcc80.conf old/exp/ecapa exp/ecapa
    """
    from subtools.tasks.importing import TOOLKITS, import_any

    parser = Parser(import_model)
    parser.positional("toolkit", f"where it comes from: auto, {', '.join(TOOLKITS)}", str)
    parser.input("source", "its folder or archive, or the file of its weights")
    parser.output("model", "the directory to make")
    parser.option("--as", "also keep it in the cache, as this published model", dest="name", metavar="NAME")
    parser.section("options for models of ASV-Subtools and Kaldi")
    parser.input("--config", "asv-subtools and kaldi: the Kaldi option file of its features", str, metavar="FILE")
    parser.option("--type", "of those features (default: by the file)", choices=["fbank", "mfcc"])
    vad = "with --config: the options of its VAD (default: none for asv-subtools, the recipes' for kaldi)"
    parser.input("--vad-config", vad, str, metavar="FILE")
    parser.option("--epoch", "asv-subtools: use <epoch>.params (default: final, or else the last)")
    args = parser.parse(argv)
    if args.toolkit not in ("auto", *TOOLKITS):
        parser.error(f"unknown toolkit {args.toolkit}; {suggestion(args.toolkit, ['auto', *TOOLKITS])}")
    if (args.type or args.vad_config) and not args.config:
        parser.error("--type and --vad-config go with --config")

    from subtools.features.tools.declaration import named_frontend
    from subtools.tasks.speaker.importers.source import Source
    from subtools.tasks.speaker.published import cache
    from subtools.tasks.speaker.published.catalogue import catalogue

    if args.name and not cache.is_name(args.name):
        parser.error(f"--as takes hf:owner/name or a published model; {suggestion(args.name, catalogue())}")
    frontend = named_frontend(find_conf(args.config), args.type, args.vad_config) if args.config else None
    print(import_any(Source(args.source, args.toolkit, frontend, args.epoch), args.model, args.name))
