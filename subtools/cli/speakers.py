"""The tools that answer questions about recordings."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from subtools.cli.parsing import MODEL, Arguments, Parser, boolean, natural, positive
from subtools.corpora.corpus import audio_files
from subtools.errors import SubtoolsError, counted
from subtools.kaldi.datadir import AUDIO_SUFFIXES
from subtools.tasks.speaker import api
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.published import resolve_model
from subtools.tasks.speaker.recognition import identification, store

log = logging.getLogger(__name__)

_NO_THRESHOLD = (
    "there is no threshold, as the model has no back end that was calibrated on development trials. Give --threshold, "
    "or fit one with `subtools train-backend --dev`"
)


def _options(parser: Parser, usual_threshold: str | None = None) -> None:
    if usual_threshold:
        parser.option("--backend", "a directory from train-backend, or none (default: the model's own)")
        parser.option("--threshold", f"a number; eer or far, from the back end; or none (default: {usual_threshold})")
    parser.option("--channel", "the channel to read, from 0 (default: 0, with a warning if there are more)", natural)
    parser.option("--device", "auto, cpu, cuda or cuda:N", default="auto")
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)
    parser.option("--detect-speech", "cut long pauses, and decide only where there is enough speech", boolean, True)
    parser.json_option()


def _load(args: Arguments) -> api.SpeakerModel:
    chosen = getattr(args, "backend", None)
    backend = False if chosen == "none" else chosen or True
    return api.load_model(
        args.model,
        backend=backend,
        device=args.device,
        trust_blueprint=args.trust_blueprint,
        detect_speech=args.detect_speech,
    )


def verify(argv: list[str]) -> None:
    """Say whether two recordings are of one speaker. The exit status is 0 for either answer, and for none.

    There is no decision if either recording has too little speech.

    Example:
      subtools verify campplus ann1.wav ann2.wav
    """
    parser = Parser(verify)
    parser.positional("model", MODEL)
    parser.positional("a", "an audio file")
    parser.positional("b", "another")
    _options(parser, "the back end's own, or else eer")
    args = parser.parse(argv)
    result = _load(args).compare(args.a, args.b, channel=args.channel, threshold=args.threshold)
    if result.threshold is None and not args.threshold:
        log.info(_NO_THRESHOLD)
    print(json.dumps(asdict(result)) if args.json else result)


def enroll(argv: list[str]) -> None:
    """Add recordings of a speaker to a store, which is made if need be. If any is unusable, none is added.

    With --corpus, everyone in it is enrolled, and unusable recordings are left out with a warning. A recording that
    does not fit its speaker, or fits another, draws a warning too.

    Example:
      subtools enroll exp/model speakers Ann ann1.wav ann2.wav
      subtools enroll --corpus staff.csv exp/model speakers
      subtools enroll --remove true exp/model speakers Ann
    """
    parser = Parser(enroll)
    parser.positional("model", MODEL)
    parser.positional("store", "the directory of the speaker store")
    parser.positional("speaker", "any name", str, nargs="?")
    parser.positional("audio", "audio files, or folders of them", nargs="*")
    parser.option("--corpus", "a folder of <speaker>/<audio>, a manifest or a data directory", Path)
    parser.option("--replace", "drop the speaker's earlier recordings", boolean, False)
    parser.option("--remove", "take the speaker out of the store", boolean, False)
    _options(parser)
    args = parser.parse(argv)
    if args.corpus:
        if args.speaker or args.remove:
            parser.error("--corpus names the speakers and their audio, so give only the model and the store")
        speakers = api.SpeakerStore(args.store, _load(args))
        speakers.enroll_corpus(args.corpus, channel=args.channel, replace=args.replace)
    elif args.speaker is None or args.remove == bool(args.audio):
        parser.error("give a speaker's name and then audio files, the name alone with --remove true, or --corpus")
    elif args.remove:
        store.remove(args.store, args.speaker, ModelDescription(resolve_model(args.model)).identity())
    elif Path(args.speaker).is_file() and Path(args.speaker).suffix.lower() in {*AUDIO_SUFFIXES, args.audio[0].suffix}:
        parser.error(f"{args.speaker} is a file; the speaker's name comes before the audio")
    else:
        speakers = api.SpeakerStore(args.store, _load(args))
        speakers.enroll(args.speaker, _files(args.audio), channel=args.channel, replace=args.replace)
    everyone = store.list_speakers(args.store)
    own = [entry for name, entries in everyone.items() if args.speaker in (name, None) for entry in entries]
    facts = _amounts(own)
    if args.json:
        print(json.dumps({"speaker": args.speaker, **facts, "speakers": len(everyone)}))
        return
    state = f"has {_described(facts)}" if own else "is removed"
    print(f"{args.speaker or 'The store'} {state}; {args.store} has {counted(len(everyone), 'speaker')}")


def list_store(argv: list[str]) -> None:
    """List the speakers of a store, with their recordings and their seconds of speech.

    Example:
      subtools list-store speakers
    """
    parser = Parser(list_store)
    parser.positional("store", "a speaker store, from enroll")
    parser.json_option()
    args = parser.parse(argv)
    for speaker, entries in store.list_speakers(args.store).items():
        facts = _amounts(entries)
        record = {"speaker": speaker, **facts, "files": [entry.source for entry in entries]}
        print(json.dumps(record) if args.json else f"{speaker}: {_described(facts)}")


def _amounts(entries: list[store.Entry]) -> dict[str, Any]:
    speech = round(sum(entry.measured().speech for entry in entries), 2)
    return {"recordings": len(entries), "seconds": sum(entry.seconds for entry in entries), "speech": speech}


def _described(amounts: dict[str, Any]) -> str:
    return f"{counted(amounts['recordings'], 'recording')}, {amounts['speech']:.1f} s of speech"


def _files(paths: list[Path]) -> list[str]:
    """With the audio files of each folder in its place."""
    files = []
    for path in paths:
        found = [file for _, file in audio_files(path)] if path.is_dir() else [str(path)]
        if not found:
            raise SubtoolsError(f"{path} has no audio files")
        files += found
    return files


def identify(argv: list[str]) -> int:
    """Name the enrolled speaker of each recording, or <unknown> if the best is below the threshold.

    Every recording gets a line, which says why if there is no decision. The exit status is 1 if any could not be read.
    A saved threshold is raised for the number of speakers, so that its false-accept rate holds for the whole store.

    Example:
      subtools identify --top-k 2 exp/model speakers call.wav
    """
    parser = Parser(identify)
    parser.positional("model", MODEL)
    parser.positional("store", "a speaker store, from enroll")
    parser.positional("audio", "audio files, or folders of them", nargs="+")
    parser.option("--top-k", "speakers to list", positive, 3)
    _options(parser, "far")
    args = parser.parse(argv)
    model, files = _load(args)._model, _files(args.audio)
    results = identification.identify_all(model, args.store, files, None, args.channel, args.threshold, args.top_k)
    if results[0].threshold is None:
        cause = "no threshold" if args.threshold else _NO_THRESHOLD
        log.info("%s. The best match is named, even for a stranger", cause)
    calibrated = model.backend.calibration is not None
    for result in results:
        top = [{"speaker": speaker, "score": score} for speaker, score in result.top]
        print(json.dumps(asdict(result) | {"top": top, "calibrated": calibrated}) if args.json else result)
    if unread := [result.reason for result in results if result.speech is None]:
        log.error("%s could not be used; the first: %s", counted(len(unread), "recording"), unread[0])
    return 1 if unread else 0
