"""The tools that tell who spoke when, and that group recordings by speaker."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from subtools.cli.parsing import MODEL, Arguments, Parser, boolean, given_options, jobs_of, natural, positive, specifier
from subtools.diarization.options import ClusterOptions, DiarizeOptions
from subtools.errors import SubtoolsError, counted
from subtools.files import absolute
from subtools.files.atomic import atomic_write, write_text
from subtools.files.text import LEGACY
from subtools.kaldi.options import find_conf, load_options

if TYPE_CHECKING:
    from subtools.tasks.speaker.diarizing.batch import ModelChoice

_AUDIO = "an audio file, a folder of them, or a data directory"
_RTTM = "a file or a folder of RTTM, Audacity's labels, or manifests of NeMo or Lhotse"
_COUNTS = "lines of `recording count`"
_PICTURES = (".png", ".svg", ".pdf", ".jpg")


def _model_options(parser: Parser) -> None:
    parser.input("--backend", "a back end's directory, a model with one, or none (default: the model's own)", str)
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)
    parser.device_options("the GPUs that the jobs take in turn")


def _model_choice(args: Arguments) -> "ModelChoice":
    from subtools.tasks.speaker.diarizing.batch import ModelChoice
    from subtools.tasks.speaker.published import resolve_backend, resolve_model

    backend: str | bool = args.backend != "none"
    if args.backend and backend:
        backend = str(absolute(resolve_backend(args.backend)))
    return ModelChoice(str(resolve_model(args.model)), backend, args.trust_blueprint, args.use_gpu, args.gpu_id)


def _diarize_options(parser: Parser) -> None:

    parser.kaldi_options(DiarizeOptions, common=["num_speakers", "max_speakers", "per_channel"])
    parser.section()
    parser.input("--config", "a file of these options, as --name=value lines")
    _model_options(parser)


def _given(args: Arguments) -> DiarizeOptions:

    return load_options(DiarizeOptions, args.config and find_conf(args.config), given_options(args, DiarizeOptions))


def _convention_options(parser: Parser) -> None:
    parser.input("--uem", "the regions to score (default: everything)")
    parser.option("--collar", "seconds not scored on each side of a reference boundary", float, 0.0, metavar="S")
    parser.option("--skip-overlap", "do not score where several reference speakers talk", boolean, False)


def diarize(argv: list[str]) -> None:
    """Tell who spoke when, and who said what.

    The number of speakers is found, and overlapping speech is labelled.
    A file's recording id is its name without the suffix. Speakers are speaker1, speaker2, ... by their first words.

    Example:
      subtools diarize campplus meeting.m4a meeting.rttm
      subtools diarize --asr whisper-base --store speakers campplus meeting.m4a meeting.srt
      subtools diarize --store speakers --link campplus meetings meetings.rttm
    """
    parser = Parser(diarize)
    parser.input("model", MODEL)
    parser.input("audio", _AUDIO)
    parser.output("out", "the file to write: .srt, .vtt, .txt, .json or .html, and RTTM otherwise; or -")
    parser.input("--store", "name the speakers who are enrolled here")
    parser.input("--transcript", "take the words from this SRT, VTT, CTM or Whisper's JSON, or a folder of them")
    parser.option("--asr", "or recognise them: whisper-base, whisper-small, ..., or a model's folder", metavar="NAME")
    parser.option("--language", "for --asr: a code such as en (default: it is detected)", metavar="CODE")
    parser.option("--link", "give a voice one label in all recordings, and print the talk times", boolean, False)
    parser.output("--talk-times", "also write each person's talk time, as CSV")
    parser.output("--picture", f"also draw the time line, as {', '.join(_PICTURES)}")
    parser.json_option()
    _diarize_options(parser)
    parser.input("--reco2num-spk", _COUNTS)
    parser.option("--use-segments", "take a data directory's segments as its speech", boolean, True)
    parser.option("--exclusive", "write one speaker at a time, as for a transcript", boolean, False)
    parser.option("--encoding", "of a transcript that is not Unicode", default=LEGACY)
    parser.output("--data-dir", "also write the turns as a data directory")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.diarization.tables import read_counts
    from subtools.files.sheets import write_sheet
    from subtools.tasks.speaker.diarizing import batch, saving, turn_tables
    from subtools.tasks.speaker.diarizing.linking import Linker
    from subtools.tasks.speaker.diarizing.talk_times import TalkTime, talk_table, talk_times
    from subtools.tasks.speaker.diarizing.transcribing import WordSource

    _check_outputs(parser, args)
    options, source = _given(args), batch.read_source(args.audio, use_segments=args.use_segments)
    counts, work = read_counts(args.reco2num_spk, source.clips), batch.work_folder(args.out, "diarize")
    words = WordSource(args.transcript and str(args.transcript), args.asr, args.language, args.encoding)
    files = saving.own_files(args.out, source.clips) if args.audio.is_dir() else None
    choice = _model_choice(args)
    link = Linker(choice.load(), options.name_threshold, options.far) if args.link else None
    results = batch.diarize_source(choice, source, options, counts, args.store, words, work, jobs_of(args))
    if link:
        results = link(results, source.clips)
    if args.exclusive:
        results = {key: replace(result, turns=result.exclusive()) for key, result in results.items()}
    saving.save_results(args.out, results, files)
    if args.talk_times:
        write_sheet(args.talk_times, TalkTime._fields, talk_times(results, linked=args.link))
    if args.data_dir:
        turn_tables.write_turns(args.data_dir, source, results)
    if args.picture:
        from subtools.reports.timelines import save_time_lines

        turns = {key: result.turns for key, result in results.items()}
        with atomic_write(args.picture, binary=True) as stream:
            save_time_lines(stream, args.picture.suffix[1:].lower(), turns)
    for key, result in results.items():
        if args.json:
            print(json.dumps({"recording": key} | result.to_json()))
        elif str(args.out) != "-":
            found = {"speaker": len(result.speakers), "turn": len(result.turns)}
            if result.transcript is not None:
                found["word"] = sum(len(segment.words) for segment in result.transcript)
            place = f", in {files[key]}" if files else ""
            print(f"{key}: {', '.join(counted(number, noun) for noun, number in found.items())}{place}")
    if args.link and not args.json and str(args.out) != "-":
        print("", talk_table(talk_times(results, linked=True)), sep="\n")


def _check_outputs(parser: Parser, args: Arguments) -> None:
    """Refuse before the work what could not be written after it."""
    from subtools.kaldi.datadir import AUDIO_SUFFIXES, check_output
    from subtools.tasks.speaker.diarizing.result import WORD_FORMATS

    if args.out.is_dir():
        parser.error(f"{args.out} is a directory; give the name of a file, such as out.rttm or out.srt")
    if args.out.suffix.lower() in AUDIO_SUFFIXES:
        parser.error(f"OUT is the file to write, and {args.out} is audio; for several recordings, give their folder")
    shows_words = args.json or str(args.out) == "-" or args.out.suffix.lower() in WORD_FORMATS
    if (args.transcript or args.asr) and not shows_words:
        parser.error(f"{args.out} would be RTTM, which has no words; end its name in one of {', '.join(WORD_FORMATS)}")
    if args.picture and args.picture.suffix.lower() not in _PICTURES:
        parser.error(f"the name of --picture must end in one of {', '.join(_PICTURES)}")
    if args.data_dir:
        check_output(args.data_dir, args.audio)


def score_diarization(argv: list[str]) -> None:
    """Measure the diarization error rate (DER).

    It prints the DER with its parts, and the Jaccard error rate, for each recording and in all.
    The convention is `full` by default, `fair` with --collar 0.25, and `forgiving` with --skip-overlap true as well.

    Example:
      subtools score-diarization --uem all.uem --collar 0.25 --report report.html reference.rttm system.rttm
    """

    parser = Parser(score_diarization)
    parser.input("ref", f"the reference: {_RTTM}")
    parser.input("sys", "the system's output, likewise")
    _convention_options(parser)
    parser.output("--report", "write a page with both time lines of each recording")
    parser.output("--results", "also save the three conventions' figures in this JSON file, for show-results")
    parser.json_option()
    args = parser.parse(argv)

    from subtools.diarization import scoring
    from subtools.diarization.alignment import Convention
    from subtools.diarization.reference import read_both
    from subtools.kaldi.datadir import SYNTHETIC
    from subtools.reports import task_results
    from subtools.reports.diarization_tables import score_text

    convention = Convention(args.collar, args.skip_overlap)
    reference, system = read_both(args.ref, args.sys, args.uem)
    scoring.check_names(reference, system)
    alignments = scoring.align(reference, system, convention)
    record = scoring.score_record(alignments, convention)
    if record["der"] is None:
        raise SubtoolsError("none of the reference's speech is scored; check the UEM and the collar")
    if args.report:
        from subtools.reports.timelines import write_report

        write_report(args.report, record, alignments, reference.turns, system)
    if args.results:
        results, note = scoring.all_conventions(reference, system), "The figures are percentages."
        synthetic = (args.ref.parent / SYNTHETIC).exists()
        task_results.report("diarization", results, note, synthetic=synthetic, path=args.results, as_json=False)
    print(json.dumps(record, indent=2) if args.json else score_text(record))


def cluster_segments(argv: list[str]) -> None:
    """Diarize from the x-vectors of short segments.

    It needs no audio, so the vectors may be Kaldi's.
    Without --backend, --plda or a transform, the vectors' mean is subtracted if they come from many recordings.

    Example:
      subtools cluster-segments --method vbx --backend exp/backend xvector.scp data/windows/segments out.rttm
    """

    from subtools.backend.transforms import LENGTH_NORMS

    parser = Parser(cluster_segments)
    parser.input("xvectors", "an scp, an archive, or a directory that `extract` wrote", specifier)
    parser.input("segments", "lines of `key recording start end`, or another tool's turns with the keys as ids")
    parser.output("rttm", "the file to write, or -")
    parser.kaldi_options(ClusterOptions)
    parser.input("--reco2num-spk", _COUNTS)
    parser.input("--backend", "a directory from train-backend, for its transforms and PLDA; or none", str)
    parser.input("--plda", "or a PLDA file, such as Kaldi's; only vbx uses it")
    parser.input("--mean", "without --backend: first subtract this vector, such as Kaldi's mean.vec")
    parser.input("--transform", "then apply this matrix, such as Kaldi's transform.mat")
    parser.option("--length-norm", "then scale to length 1, or to sqrt(dim) as Kaldi does", choices=LENGTH_NORMS)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.backend.backend import Backend
    from subtools.backend.kaldi_files import backend_of_files
    from subtools.backend.vectors import read_vectors
    from subtools.diarization import tables
    from subtools.diarization.rttm import write_rttm
    from subtools.tasks.speaker.published import resolve_backend

    options, vectors = (
        load_options(ClusterOptions, None, given_options(args, ClusterOptions)),
        read_vectors(args.xvectors),
    )
    backend = None
    if args.mean or args.transform or args.length_norm or args.plda:
        if args.backend:
            parser.error("a --backend has its own PLDA and transforms; give either it or those files")
        backend = backend_of_files(args.mean, args.transform, args.length_norm, args.plda)
    elif args.backend:
        backend = Backend() if args.backend == "none" else Backend.load(resolve_backend(args.backend))
    write_rttm(args.rttm, tables.cluster_segments(vectors, args.segments, backend, options, args.reco2num_spk))


def cluster_speakers(argv: list[str]) -> None:
    """Group unlabelled recordings by their speaker.

    Each recording must be of one speaker. The groups are in OUT/utt2spk.

    Example:
      subtools cluster-speakers campplus recordings data/clustered
    """

    parser = Parser(cluster_speakers)
    parser.input("model", MODEL)
    parser.input("audio", "a folder of recordings, or a data directory")
    parser.output("out", "the data directory to write")
    parser.option("--num-speakers", "the number of speakers (default: it is found)", positive)
    parser.option("--min-speakers", "the fewest speakers", positive)
    parser.option("--max-speakers", "the most speakers", positive)
    parser.option("--cosine", "clusters merge down to this average cosine (default: fitted to the recordings)", float)
    _model_options(parser)
    parser.job_options()
    args = parser.parse(argv)
    if args.cosine is not None and not -1 <= args.cosine <= 1:
        parser.error("--cosine must be from -1 to 1")

    from subtools.tasks.speaker.diarizing import grouping

    bounds = ClusterOptions(args.num_speakers, args.min_speakers, args.max_speakers)
    choice, jobs = _model_choice(args), jobs_of(args)
    utt2spk = grouping.cluster_speakers(choice, args.audio, args.out, jobs, args.cosine, bounds.least, bounds.most)
    print(f"{args.out}: {counted(len(utt2spk), 'utterance')} of {counted(len(set(utt2spk.values())), 'speaker')}")


def tune_diarization(argv: list[str]) -> None:
    """Choose diarize's thresholds on your own recordings.

    It finds the --speech-threshold and --threshold with the least DER, and writes them for `diarize --config`.

    Example:
      subtools tune-diarization campplus dev dev/reference.rttm tuned.conf
    """

    parser = Parser(tune_diarization)
    parser.input("model", MODEL)
    parser.input("audio", _AUDIO)
    parser.input("ref", f"its reference: {_RTTM}")
    parser.output("conf", "the file of options to write")
    _diarize_options(parser)
    _convention_options(parser)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.diarization.alignment import Convention
    from subtools.diarization.reference import read_reference
    from subtools.tasks.speaker.diarizing import batch, tuning

    options, convention = _given(args), Convention(args.collar, args.skip_overlap)
    source, reference = batch.read_source(args.audio, use_segments=False), read_reference(args.ref, args.uem)
    rates = tuning.try_thresholds(_model_choice(args).load(), source, reference, options, convention)
    (speech, threshold), least = next(iter(rates.items()))
    write_text(args.conf, tuning.conf_text(replace(options, speech_threshold=speech, threshold=threshold)))
    before = rates[options.speech_threshold, options.threshold]
    print(f"{args.conf}: --speech-threshold={speech} --threshold={threshold}; DER {least:.2f}%, from {before:.2f}%")


def prepare_conversations(argv: list[str]) -> None:
    """Make data directories from audio and RTTM files.

    ROOT/test, and perhaps ROOT/dev, get whole recordings, with ref.rttm and perhaps ref.uem.

    Example:
      subtools prepare-conversations --corpus meetings data/conversations
    """

    parser = Parser(prepare_conversations)
    parser.output("root", "the folder for the data directories")
    parser.input("--corpus", "audio with .rttm and .uem files, perhaps in dev/ and test/ (default: synthetic)")
    parser.option("--seed", "of the synthetic conversations", natural, 1024)
    args = parser.parse(argv)

    from subtools.tasks.speaker.diarizing import conversations

    if args.corpus:
        conversations.import_conversations(args.corpus, args.root)
    else:
        conversations.generate_conversations(args.root, args.seed)
