"""The tools that compare voices, enrol people and name them."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from subtools.cli.parsing import MODEL, Arguments, Parser, boolean, natural, positive, probability
from subtools.errors import SubtoolsError, counted
from subtools.files import guard
from subtools.files.text import LEGACY

if TYPE_CHECKING:
    from subtools.tasks.speaker.api import SpeakerModel
    from subtools.tasks.speaker.recognition.store import Contents

log = logging.getLogger(__name__)

_NO_THRESHOLD = (
    "the model has no threshold, so nothing is decided. Fit one to labelled recordings with `subtools calibrate`, "
    "or give --threshold"
)
_LITTLE_AUDIO = 10**7  # bytes
_AUDIO = "audio files, or folders of them"


def _options(parser: Parser, *, decides: bool) -> None:
    if decides:
        parser.option("--far", "the share of strangers that may pass, such as 0.001 (default: about 0.01)", probability)
    parser.option("--channel", "the channel to read, from 0 (default: the one with speech)", natural)
    parser.json_option()
    parser.section()
    if decides:
        parser.option("--threshold", "in place of --far: a number, `eer`, `far` or `none`")
        parser.input("--backend", "a back end's directory, a model with one, or none (default: the model's own)", str)
    parser.option("--detect-second-voice", "refuse a recording in which two people speak", boolean, True)
    parser.option("--detect-speech", "false embeds all the audio, and decides whatever it holds", boolean, True)
    parser.option("--device", "auto, cpu, cuda or cuda:N", default="auto")
    parser.precision_option()
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)


def _load(args: Arguments, files: Sequence[Path | str] | None = None) -> "SpeakerModel":
    """With a few short `files`, starting a GPU or a faster engine would take longer than the work."""
    from subtools.tasks.speaker.api import load_model

    is_quick = files is not None and sum(map(os.path.getsize, filter(os.path.isfile, files))) < _LITTLE_AUDIO
    backend = getattr(args, "backend", None)
    return load_model(
        args.model,
        backend=False if backend == "none" else backend or True,
        device="cpu" if is_quick and args.device == "auto" else args.device,
        precision="fp32" if is_quick else args.precision,
        trust_blueprint=args.trust_blueprint,
        detect_speech=args.detect_speech,
        detect_second_voice=args.detect_second_voice,
    )


def _decision_options(args: Arguments) -> dict[str, Any]:
    return {"channel": args.channel, "threshold": args.threshold, "far": args.far}


def verify(argv: list[str]) -> int:
    """Say whether two recordings are of one speaker.

    There is no decision if a recording has too little speech, or two voices. The exit status is 0 for either answer
    and for none, and 1 if a recording cannot be read.

    Example:
      subtools verify campplus ann1.wav ann2.wav
      subtools verify --store speakers campplus Ann call.wav
      subtools verify --pairs pairs.csv campplus results.csv
    """
    parser = Parser(verify)
    parser.input("model", MODEL)
    parser.positional("a", "an audio file; with --store, a speaker's name; with --pairs, the CSV file to write", str)
    parser.input("b", "another audio file", nargs="?")
    parser.input("--store", "a speaker store, to check that B is the enrolled speaker A")
    parser.input("--pairs", "a list with two audio files in each row, to verify them all")
    _options(parser, decides=True)
    parser.option("--encoding", "that of the list, if it is not Unicode", default=LEGACY)
    args = parser.parse(argv)
    if bool(args.pairs) == bool(args.b) or (args.pairs and args.store):
        parser.error("give MODEL A B, or --store STORE MODEL NAME AUDIO, or --pairs LIST MODEL OUT.csv")
    if args.pairs:
        return _verify_pairs(args)
    from subtools.tasks.speaker.api import SpeakerStore

    model = _load(args, [args.a, args.b])
    compare = SpeakerStore(args.store, model).verify if args.store else model.compare
    result = compare(args.a, args.b, **_decision_options(args))
    if result.threshold is None and not args.threshold:
        log.info(_NO_THRESHOLD)
    print(json.dumps(asdict(result)) if args.json else result)
    return 0


def _verify_pairs(args: Arguments) -> int:
    from subtools.tasks.speaker.recognition import pair_lists

    pairs, out = pair_lists.read_pairs(args.pairs, args.encoding), Path(args.a)
    guard.declare([Path(file) for pair in pairs for file in pair.files], [out])
    results = _load(args).compare_pairs([pair.files for pair in pairs], **_decision_options(args))
    pair_lists.write_results(out, pairs, results)
    if results[0].threshold is None and not args.threshold:
        log.info(_NO_THRESHOLD)
    answers = [result.same_speaker for result in results]
    counts = {"same": answers.count(True), "different": answers.count(False), "undecided": answers.count(None)}
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    print(json.dumps(counts) if args.json else f"{out} has {counted(len(pairs), 'pair')}: {summary}")
    return _status([result.reason for result in results if None in (result.speech_a, result.speech_b)], "pair")


def _status(unread: list[str | None], noun: str) -> int:
    if unread:
        log.error("%s could not be used; the first: %s", counted(len(unread), noun), unread[0])
    return 1 if unread else 0


def enroll(argv: list[str]) -> None:
    """Add a speaker's recordings to a store.

    The store is made if need be, and only its owner can read it. If a recording has too little speech or a second
    voice, nothing is added; with --corpus, it is left out with a warning.

    To move a store to another model, give it as the --corpus of a new one. Its recordings must still exist.

    Example:
      subtools enroll campplus speakers Ann ann1.wav ann2.wav
      subtools enroll --corpus staff.csv campplus speakers
      subtools enroll --turns meeting.rttm --label speaker2 campplus speakers Bob meeting.m4a
      subtools enroll --remove true campplus speakers Ann
    """
    parser = Parser(enroll)
    parser.input("model", MODEL)
    parser.output("store", "the directory of the speaker store")
    parser.positional("speaker", "any name", str, nargs="?")
    parser.input("audio", _AUDIO, nargs="*")
    parser.input("--corpus", "a folder of <speaker>/<audio>, a manifest, a data or x-vector directory, or a store")
    parser.input("--turns", "with --label: who spoke when in the one AUDIO, such as the RTTM file of `diarize`")
    parser.option("--label", "enrol only the speaker who has this label in --turns")
    parser.option("--replace", "drop the speaker's earlier recordings", boolean, False)
    parser.option("--remove", "take the speaker out of the store", boolean, False)
    _options(parser, decides=False)
    parser.option("--encoding", "that of the corpus's names, if they are not Unicode", default=LEGACY)
    args = parser.parse(argv)
    if args.corpus and (args.speaker or args.remove):
        parser.error("--corpus names the speakers and their audio, so give only the model and the store")
    if not args.corpus and (args.speaker is None or args.remove == bool(args.audio)):
        parser.error("give a speaker's name, and then their audio. To remove one, give only the name and --remove")
    if (args.turns or args.label) and not (args.turns and args.label and len(args.audio) == 1):
        parser.error("--turns and --label go together, with one audio file")
    from subtools.kaldi.datadir import AUDIO_SUFFIXES
    from subtools.tasks.speaker.api import SpeakerStore
    from subtools.tasks.speaker.diarizing.by_label import turns_of_file
    from subtools.tasks.speaker.recognition import store

    name = None if args.corpus else store.speaker_name(args.speaker)
    if args.corpus:
        speakers = SpeakerStore(args.store, _load(args))
        speakers.enroll_corpus(args.corpus, channel=args.channel, encoding=args.encoding, replace=args.replace)
    elif args.remove:
        store.remove(args.store, args.speaker)
    elif Path(args.speaker).suffix.lower() in {*AUDIO_SUFFIXES, args.audio[0].suffix} and Path(args.speaker).is_file():
        parser.error(f"{args.speaker} is a file; the speaker's name comes before the audio")
    elif Path(args.speaker, store.MANIFEST).is_file() and not args.store.exists():
        parser.error(f"{args.speaker} is a store; it comes before the speaker's name")
    elif args.turns:
        turns, speakers = turns_of_file(args.turns, args.audio[0]), SpeakerStore(args.store, _load(args))
        speakers.enroll_label(
            args.speaker, args.audio[0], turns=turns, label=args.label, channel=args.channel, replace=args.replace
        )
    else:
        files = _files(args.audio)
        speakers = SpeakerStore(args.store, _load(args, files))
        speakers.enroll(args.speaker, files, channel=args.channel, replace=args.replace)
    everyone = store.read_store(args.store)
    facts = _amounts(everyone, everyone.speakers.get(name, []) if name else list(range(len(everyone.entries))))
    if args.json:
        print(json.dumps({"speaker": name, **facts, "speakers": len(everyone.speakers)}))
        return
    state = "is removed" if args.remove else f"has {_described(facts)}"
    print(f"{name or 'The store'} {state}; {args.store} has {counted(len(everyone.speakers), 'speaker')}")


def list_store(argv: list[str]) -> None:
    """List the speakers of a store.

    Example:
      subtools list-store speakers
    """
    parser = Parser(list_store)
    parser.input("store", "a speaker store, from enroll")
    parser.json_option()
    args = parser.parse(argv)
    from subtools.tasks.speaker.recognition.store import read_store

    contents = read_store(args.store)
    for speaker, rows in contents.speakers.items():
        facts = _amounts(contents, rows)
        record = {"speaker": speaker, **facts, "files": [contents.entries[row].source for row in rows]}
        print(json.dumps(record) if args.json else f"{speaker}: {_described(facts)}")


def _amounts(contents: "Contents", rows: list[int]) -> dict[str, Any]:
    seconds = sum(contents.entries[row].seconds for row in rows)
    return {"recordings": len(rows), "seconds": seconds, "speech": contents.speech(rows)}


def _described(amounts: dict[str, Any]) -> str:
    speech = f", {amounts['speech']:.1f} s of speech" if amounts["speech"] else ""
    return counted(amounts["recordings"], "recording") + speech


def _files(paths: list[Path]) -> list[str]:
    """The paths, with the audio files of each folder in its place."""
    from subtools.corpora.corpus import audio_files
    from subtools.tasks.speaker.recognition.store import MANIFEST

    files = []
    for path in paths:
        if (path / MANIFEST).is_file():
            raise SubtoolsError(f"{path} is a store; it comes after the model, and before the audio")
        found = [file for _, file in audio_files(path)] if path.is_dir() else [str(path)]
        if not found:
            raise SubtoolsError(f"{path} has no audio files")
        files += found
    return files


def identify(argv: list[str]) -> int:
    """Name the enrolled speaker of each recording.

    Every recording gets a line: a name, <unknown> for a stranger, or the reason why there is no decision. The best
    speakers follow in brackets, with their log-likelihood ratios, or plain scores without a calibration. The
    false-accept rate holds for the whole store, whatever its size. The exit status is 1 if a recording cannot be read.

    Example:
      subtools identify campplus speakers call.wav
    """
    parser = Parser(identify)
    parser.input("model", MODEL)
    parser.input("store", "a speaker store, from enroll")
    parser.input("audio", _AUDIO, nargs="+")
    parser.option("--top-k", "speakers to list", positive, 3)
    _options(parser, decides=True)
    args = parser.parse(argv)
    from subtools.tasks.speaker.api import SpeakerStore

    files = _files(args.audio)
    model = _load(args, files)
    results = SpeakerStore(args.store, model).identify_each(files, top_k=args.top_k, **_decision_options(args))
    if results[0].threshold is None and not args.threshold:
        log.info(_NO_THRESHOLD)
    for result in results:
        top = [{"speaker": speaker, "score": score} for speaker, score in result.top]
        print(json.dumps(asdict(result) | {"top": top, "calibrated": model.calibrated}) if args.json else result)
    return _status([result.reason for result in results if result.speech is None], "recording")
