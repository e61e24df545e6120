"""Commands in tables: the usual decoders run as a shell runs them, and nothing else runs unasked."""

import gzip
import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import subtools
from subtools.audio.reader import AudioReader, Clip
from subtools.corpora.layouts import sound_clips
from subtools.egs.shards import ShardList
from subtools.egs.table import EgsTable
from subtools.errors import DataError, SubtoolsError
from subtools.kaldi.decoders import NotADecoder, parse_pipeline
from subtools.kaldi.streams import absolute_location, file_location, open_input
from subtools.kaldi.writer import Wave, open_writer
from subtools.tasks.speaker.diarizing.batch import read_source
from tests.support import audio_dir, missing, noise, refusal, run_tool, save_arrays, table, write_audio, write_lines

REVERB = "wav-reverberate --shift-output=true"
RIR = '--impulse-response="sox rir.wav -r 16000 -t wav - |"'
# The forms that Kaldi's recipes and its scripts for perturbation and augmentation write, and a few from other toolkits.
USUAL = [
    "ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le -|",
    "ffmpeg -i a.m4a -ar 8000 -ac 1 -af volume=0.5,atempo=1.1 -f wav pipe:1 2>/dev/null |",
    "ffmpeg -v 8 -i long.wav -f wav - | sox -t wav - -t wav - trim 0 0.1 |",
    "cat a.wav | ffmpeg -f wav -i - -f wav - |",
    "flac -c -d -s a.flac |",
    "flac -cds a.flac | sox -t wav - -t wav - speed 0.9 |",
    "sox -t wav a.wav -t wav - speed 1.1 | sox --vol 0.53 -t wav - -t wav - |",
    "sox call.sph -t wav -r 8k -b 16 -e signed-integer - remix 2 |",
    "sox -m -v 1.0 a.wav -v 0.2 'my noise [1].wav' -t wav - trim 0 =0.5 sinc 300-3400 |",
    "wav-copy audio.ark:2 - | sox -t wav - -t wav - speed 0.9 |",
    "gunzip -c a.wav.gz |",
    r"gunzip <a.wav.gz | cat - my\ noise\ \[1\].wav |",
    "cat ~/a.wav |",
    f"cat a.wav | {REVERB} {RIR}  - - |",
    f"{REVERB} --additive-signals='noise.wav,noise.wav' --start-times='0,0.4' --snrs='15,5' a.wav - |",
    f"""{REVERB} --additive-signals='wav-reverberate --duration=1.0 "noise.wav" - |' --start-times='0' --snrs='8' """
    "a.wav - |",
    f"""flac -c -d -s a.flac |{REVERB} --additive-signals='wav-reverberate --duration=1.0 "sox -t wav noise.wav """
    """-r 16k -t wav - |" - |,sox -t wav noise.wav -t wav - |' --start-times='0,0' --snrs='19,13' - - |""",
    f"cat a.wav | {REVERB} {RIR} --additive-signals='sox noise.wav -r 16000 -t wav - | wav-reverberate {RIR} "
    "--duration=1.0 - - |' --start-times='0' --snrs='20' - - |",
]
OTHERS = [
    *("touch ran; cat a.wav |", "touch ran |", "cat a.wav | sh |", "cat a.wav || touch ran |", "X=1 cat a.wav |"),
    *("cat $(touch ran) |", 'cat "`touch ran`" |', "cat a.wav >ran |", "cat a.wav 2>ran |", "cat *.wav |", "|"),
    *("cat 'a.wav |", r"cat a.wav \|", "cat < |", "< a.wav |", "cat a.wav & |", "cat a.wav\ntouch ran |"),
    *("gunzip a.wav.gz |", "gunzip -S -c a.wav.gz |", "flac -d a.flac |", "flac -dc -o ran a.flac |"),
    *("sph2pipe -f wav call.sph ran |", "sph2pipe call.sph -p |"),
    *("sox a.wav ran.wav |", "sox a.wav - ran.wav |", "sox a.wav ran.wav speed 1 - |", "sox a.wav -t wav - 0.9 |"),
    *("sox '|touch ran' -t wav - |", "sox http://localhost/a.wav -t wav - |", "sox -d -t wav - |"),
    *("sox list.m3u -t wav - |", "sox 'list.PLS?x' -t wav - |", "sox -t alsa default -t wav - |"),
    *("sox a.wav -t wav - noiseprof ran |", "sox a.wav -t wav - speed 1 spectrogram -o ran |"),
    *("sox a.wav -t wav - trim 0 1 : newfile |", "sox --effects-file effects a.wav -t wav - |"),
    *("ffmpeg -i a.wav ran.wav |", "ffmpeg -i a.wav -f wav - ran.wav |", "ffmpeg -report -i a.wav -f wav - |"),
    *("ffmpeg -i http://localhost/a -f wav - |", "ffmpeg -i concat:a.wav -f wav - |", "ffmpeg -i a.wav -f tee - |"),
    *("ffmpeg -f concat -i list -f wav - |", "ffmpeg -f lavfi -i amovie=a.wav -f wav - |"),
    *("ffmpeg -i a.wav -af volume=1,ametadata=print:file=ran -f wav - |", "ffmpeg -i a.wav -progress ran -f wav - |"),
    "ffmpeg -i a.mp4 -flags +pass1 -f matroska - |",
    *("wav-reverberate a.wav ran |", "wav-reverberate a.wav '| touch ran' |", "wav-reverberate 'touch ran |' - |"),
    *("wav-reverberate --config=options a.wav - |", "wav-reverberate --impulse-response='touch ran | ' a.wav - |"),
    *("wav-reverberate --additive-signals='a.wav,touch ran|' a.wav - |", "wav-copy scp:other.scp - |"),
    """wav-reverberate --additive-signals='wav-reverberate "touch ran |" - |' a.wav - |""",
]
BAD = "touch ran; cat a.wav |"


@pytest.fixture
def programs(monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + os.environ.get("SUBTOOLS_KALDI", ""))
    monkeypatch.setenv("SOX_OPTS", "-R")  # the same dither each time
    monkeypatch.setenv("HOME", os.getcwd())
    for program in ("sox", "ffmpeg", "flac", "wav-reverberate"):
        if not shutil.which(program):
            missing(f"{program} is not installed")


def output(command):
    with open_input(command) as stream:
        return stream.read()


def script(path, body):
    write_lines(path, ["#!/bin/sh", body]).chmod(0o755)
    return Path(path).absolute()


@pytest.mark.parametrize("command", USUAL)
def test_the_usual_lines_give_what_a_shell_gives(command, programs):
    for name in ("a.wav", "a.flac", "a.m4a"):
        write_audio(name, noise(1))
    for seed, name in enumerate(("noise.wav", "my noise [1].wav", "rir.wav"), 1):
        write_audio(name, noise(0.2, seed=seed))
    write_audio("long.wav", noise(20))
    write_audio("call.sph", np.stack([noise(1), noise(1, seed=1)], 1), format="NIST", subtype="ULAW")
    Path("a.wav.gz").write_bytes(gzip.compress(Path("a.wav").read_bytes()))
    with open_writer("ark:audio.ark") as writer:
        writer.write("u", Wave(16000, noise(1)))
    expected = subprocess.run(command[:-1], shell=True, capture_output=True, check=True).stdout
    assert len(expected) > 3000
    assert output(command) == expected


@pytest.mark.parametrize("command", OTHERS)
def test_any_other_command_is_refused(command):
    with pytest.raises(SubtoolsError, match=r"refused to run.*--allow-pipes true"):
        output(command)
    assert not os.listdir()


@given(st.text("ab '\"\\#~$|<", max_size=10))
@settings(max_examples=300)
def test_words_are_split_as_a_shell_splits_them(text):
    with suppress(NotADecoder):
        calls = parse_pipeline(f"cat x{text} |")
        if len(calls) == 1 and not calls[0].stdin:
            words = subprocess.check_output(f"printf './%s\\n' x{text} ", shell=True, text=True)
            assert calls[0].arguments == words.splitlines()


def test_a_playlist_is_not_followed_under_another_name(programs):
    write_audio("a.wav")
    write_lines("list.wav", ["ffconcat version 1.0", "file a.wav"])
    with pytest.raises(DataError, match="not on whitelist"):
        output("ffmpeg -i list.wav -f wav - |")
    write_lines("list.m3u", ["|touch ran"])
    with pytest.raises(DataError):
        output("sox 'list.m3[u]' -t wav - |")
    assert not Path("ran").exists()


def test_a_failure_early_in_a_pipeline_counts(programs):
    whole = write_audio("a.flac", noise(3)).read_bytes()
    Path("a.flac").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match="status 1"):
        output("flac -cds a.flac | sox -t wav - -t wav - |")


def test_an_ffmpeg_that_is_killed_early_in_a_pipeline_counts(monkeypatch):
    monkeypatch.setenv("PATH", f"{script('bin/ffmpeg', 'echo half; kill -9 $$').parent}:{os.environ['PATH']}")
    with pytest.raises(DataError, match="status -9"):
        output("ffmpeg -i a.m4a -f wav - | cat |")


def test_only_the_users_own_copy_of_a_program_runs(monkeypatch):
    planted = script("data/sph2pipe", ": > ran")
    line = f"{planted} -f wav -p -c 2 /corpus/sw02001.sph |"
    monkeypatch.setenv("PATH", "data")
    monkeypatch.delenv("KALDI_ROOT", raising=False)
    with pytest.raises(DataError, match="sph2pipe is not on PATH"):
        output(line)
    script("kaldi/tools/sph2pipe_v2.5/sph2pipe", 'echo "$@"')
    monkeypatch.setenv("KALDI_ROOT", "kaldi")
    assert output(line) == b"-f wav -p -c 2 /corpus/sw02001.sph\n"
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "call",
    ["summarize-data d", "make-features --nj 2 d", "validate-data --decode-audio true d", "show-archive d/wav.scp"],
)
def test_a_tool_refuses_with_the_users_file_and_line(call):
    save_arrays("v", {"a": [1]})
    audio_dir("d", {"a": "v.ark:2" if "show" in call else write_audio("a.wav"), "b": BAD})
    assert "d/wav.scp:2: refused to run 'touch ran;" in refusal(*call.split())
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "first", "second", "read"),
    [
        ("x.scp", "", "a ./run|", lambda path: list(subtools.read_archive(path))),
        ("x.scp", "", "a ./run|[0:1]", lambda path: list(subtools.read_archive(f"scp:cat {path} |"))),
        ("noises/wav.scp", "a a.wav", f"b {BAD}", lambda path: sound_clips(path.parent)),
        ("train.egs.csv", "wav-path class-label", f'"{BAD}" 0', lambda path: EgsTable(path, 1)[0]),
        ("train.shards", "# a note", "pipe:touch ran{0..1}", ShardList),
    ],
)
def test_every_kind_of_table_is_refused_by_line(name, first, second, read):
    with pytest.raises(SubtoolsError, match=f"{name}( [|])?:2: refused to run"):
        read(write_lines(name, [first, second]))


def test_the_setting_reaches_jobs_and_false_refuses_decoders_too():
    write_audio("a.wav")
    audio_dir("d", {"a": "cat a.wav |", "b": BAD})
    assert "wav.scp:1: refused" in refusal("compute-durations", "--allow-pipes", "false", "d")
    run_tool("compute-durations", "--allow-pipes", "true", "--nj", 2, "d")
    assert table("d/utt2dur") == {"a": "0.3", "b": "0.3"}


NAMES = ["x;touch ran;|", "cat other.wav |", "ark:touch ran |", "take:12", "b[1:2]"]


@pytest.mark.parametrize("name", NAMES)
def test_a_recordings_name_is_never_a_command(name, any_command):
    write_audio("a.wav", noise(1)).rename(name)
    run_tool("import-corpus", "manifest", write_lines("list.csv", ["path,speaker", f'"{name}",ann']), "d")
    run_tool("compute-durations", "--nj", 1, "d")
    assert list(table("d/utt2dur").values()) == ["1"]
    with AudioReader() as reader:
        assert reader.seconds(Clip(absolute_location(file_location(name)))) == 1
        assert [reader.seconds(clip) for clip in read_source(Path(name)).clips.values()] == [1]  # diarize's
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", NAMES)
def test_an_archives_name_is_never_a_command(name, any_command):
    save_arrays("v", {"a": [1, 2]})
    Path("v.ark").rename(name)
    assert run_tool("show-archive", name).out.startswith("a 2 ")
    Path(name).unlink()
    with pytest.raises(SubtoolsError, match="No such file"):
        list(subtools.read_archive(Path(name)))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["x;touch ran;|", "x\ntouch ran |\t1\ny"])
def test_a_shards_name_is_never_a_command(name, any_command):
    for part in ("train", "test"):
        write_lines(f"corpus/{part}/sizes.json", [json.dumps({name: 1})]).with_name(name).touch()
    assert "would misread the name" in refusal("prepare-audio-text", "--corpus", "corpus", "data")
    assert not Path("ran").exists()
