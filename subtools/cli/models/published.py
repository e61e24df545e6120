"""The tools for other people's models."""

import json
import logging
from dataclasses import asdict
from pathlib import Path

from subtools.cli.data.features import named_frontend
from subtools.cli.parsing import Parser
from subtools.errors import SubtoolsError, suggestion
from subtools.kaldi.options import find_conf
from subtools.reports.text_table import aligned
from subtools.tasks.speaker.importers import IMPORTERS
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.published import cache
from subtools.tasks.speaker.published.catalogue import Entry, catalogue

log = logging.getLogger(__name__)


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
    entries = catalogue().values()
    if args.json:
        print(json.dumps([_facts(entry) for entry in entries], indent=2))
        return
    rows = [("name", "network", "parameters", "EER", "cached", "licence", "training data"), *map(_row, entries)]
    print(*aligned(rows), sep="\n")
    print("\nEER is the publisher's, on VoxCeleb1-O. * marks what is known only from third parties.")
    print("--json adds the addresses, hashes and notes.")


def _facts(entry: Entry) -> dict[str, object]:
    facts = {name: value for name, value in asdict(entry).items() if name != "config"}
    directory = cache.cached_directory(entry.name)
    return facts | {"cached": str(directory) if directory.exists() else None}


def _row(entry: Entry) -> tuple[str, ...]:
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
    ASV-Subtools does not record its features, so it needs --config. Sliding CMN over 300 frames follows them.

    Example:
      subtools import-model auto voxceleb_resnet34 exp/resnet34
      subtools import-model auto 0007_voxceleb_v2_1a.tar.gz exp/xvector
      subtools import-model asv-subtools --config mfcc80.conf old/exp/ecapa exp/ecapa
    """
    parser = Parser(import_model)
    parser.positional("toolkit", f"where it comes from: auto, {', '.join(IMPORTERS)}", str)
    parser.input("source", "its folder or archive, or the file of its weights")
    parser.output("model", "the directory to make")
    parser.option("--as", "also keep it in the cache, as this published model", dest="name", metavar="NAME")
    parser.input("--config", "asv-subtools and kaldi: the Kaldi option file of its features", str, metavar="FILE")
    parser.option("--type", "of those features (default: by the file)", choices=["fbank", "mfcc"])
    vad = "with --config: the options of its VAD (default: none for asv-subtools, the recipes' for kaldi)"
    parser.input("--vad-config", vad, str, metavar="FILE")
    parser.option("--epoch", "asv-subtools: use <epoch>.params (default: final, or else the last)")
    args = parser.parse(argv)
    if args.toolkit not in ("auto", *IMPORTERS):
        parser.error(f"unknown toolkit {args.toolkit}; {suggestion(args.toolkit, ['auto', *IMPORTERS])}")
    if (args.type or args.vad_config) and not args.config:
        parser.error("--type and --vad-config go with --config")
    if args.name and not cache.is_name(args.name):
        parser.error(f"--as takes hf:owner/name or a published model; {suggestion(args.name, catalogue())}")
    if not args.source.exists():
        if not cache.is_name(str(args.source)):
            raise SubtoolsError(f"{args.source} does not exist")
        if args.name or args.config or args.epoch:
            parser.error("a copy of a published model takes no options")
        cache.copy_model(cache.resolve_model(args.source), args.model)
        print(f"{args.model}: a copy of {args.source}")
        return
    if (args.source / "config" / "model.json").is_file():
        raise SubtoolsError(f"{args.source} is a model directory of subtools already; use it as it is")

    from subtools.tasks.speaker.published.recognition import import_known

    frontend = named_frontend(find_conf(args.config), args.type, args.vad_config) if args.config else None
    described, entry = import_known(Source(args.source, args.toolkit, frontend, args.epoch), args.model, args.name)
    print(described)
    if args.name:
        _keep(args.name, args.model)
    elif entry:
        try:
            _keep(entry.name, args.model)
        except SubtoolsError as error:  # nobody asked for it, and the model itself is written
            log.warning("%s", error)


def _keep(name: str, model: Path) -> None:
    directory = cache.cached_directory(name)
    if directory.exists():
        log.info("the cache has %s already; to replace it, first remove %s", name, directory)
    else:
        cache.keep(name, model)
        log.info("the name %s works from now on; the cache has a copy in %s", name, directory)
