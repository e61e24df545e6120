import struct
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from subtools.audio import recording
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.errors import DataError
from subtools.kaldi.datadir import DataDir
from tests.support import audio_dir, lines, noise, run_tool, table, tone, write_audio, write_lines


def read(location, rate=16000, **part):
    with AudioReader(rate) as reader:
        return reader.read(Clip(str(location), **part))


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        *(("a.wav", {"subtype": kind}, 1) for kind in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(("a.wav", {"subtype": kind}, 600) for kind in ("PCM_U8", "ULAW", "ALAW")),
        ("a.wav", {"format": "WAVEX"}, 1),
        ("a.wav", {"endian": "BIG"}, 1),
        ("a.sph", {"format": "NIST"}, 1),
        ("a.sph", {"format": "NIST", "subtype": "ULAW"}, 600),
        ("flac-inside.wav", {"format": "FLAC"}, 1),
        *((f"a.{kind}", {}, 1) for kind in ("flac", "aiff", "au", "caf", "w64", "rf64")),
    ],
)
def test_every_format_has_kaldis_scale(name, options, error):
    path = write_audio(name, tone(), **options)
    for location in (path, f"cat {name} |"):
        np.testing.assert_allclose(read(location), tone() * 32768, atol=error, rtol=0)


LOSSY = [
    ("a.m4a", {"movflags": "faststart"}),
    ("a.m4a", {}),
    ("a.mp3", {}),
    ("a.ogg", {}),
    ("a.opus", {"format": "OGG", "subtype": "OPUS"}),
    ("a.webm", {}),
]


@pytest.mark.parametrize(("name", "options"), [*LOSSY, ("gsm.wav", {"subtype": "GSM610"})])
def test_lossy_formats(name, options):
    samples = read(write_audio(name, tone(2), **options))
    assert 32000 <= len(samples) <= 33024
    middle = slice(4000, 28000)
    assert np.std(samples[middle] - 32768 * tone(2)[middle]) < 1500


@pytest.mark.parametrize(
    ("name", "options"),
    [*LOSSY, ("a.wav", {"subtype": "FLOAT"}), ("a.sph", {"format": "NIST"})]
    + [(f"a.{kind}", {}) for kind in ("wav", "flac", "aiff", "au", "caf", "w64", "rf64")],
)
def test_a_cut_file_is_reported(name, options):
    path = write_audio(name, noise(5), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    for location in (path, f"cat {name} |"):
        with pytest.raises(DataError, match=f"{name}.*(cut short|damaged)"):
            read(location)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_streamed_wav_gives_all_its_samples(size, subtype):
    data = bytearray(write_audio("a.wav", noise(), subtype=subtype).read_bytes())
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = struct.pack("<I", size)
    Path("a.wav").write_bytes(data)
    for location in ("a.wav", "cat a.wav |"):
        np.testing.assert_array_equal(read(location), noise())


def test_audio_in_archives(kaldi):
    write_lines("wav.scp", [f"{seed} {write_audio(f'{seed}.wav', noise(seed=seed))}" for seed in (1, 2)])
    kaldi("wav-copy scp:wav.scp ark,scp:k.ark,k.scp")
    entries = {str(seed): (noise(seed=seed), 16000) for seed in (1, 2)}
    kaldiio.save_ark("f.ark", entries, scp="f.scp", write_function="soundfile", write_kwargs={"format": "flac"})
    for scp in ("k.scp", "f.scp"):
        for key, location in table(scp).items():
            np.testing.assert_array_equal(read(location), noise(seed=int(key)))


def test_bad_sources_name_their_cause(monkeypatch, any_command):
    write_audio("a.wav")
    write_audio("nan.wav", np.array([0, np.nan] * 500), subtype="FLOAT")
    Path("shorten.sph").write_bytes(
        b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n".ljust(2000)
    )
    Path("text.wav").write_text("<html>Not found</html>")
    Path("list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.wav\n#EXT-X-ENDLIST\n")
    Path("list.mp3").write_text("ffconcat version 1.0\nfile a.wav\n")
    Path("empty.wav").touch()
    for location, message in {
        "cat a.wav; echo worn out >&2; exit 3 |": r"cat a\.wav.*status 3: worn out",
        "nan.wav": "NaN",
        "shorten.sph": r"sph2pipe -f wav -p -c 1 shorten\.sph \|",
        "text.wav": "not audio",
        "list.m3u8": "not audio",
        "list.mp3": "not audio",
        "empty.wav": "empty",
        "gone.wav": "No such file",
        "a.wav:100": "no audio at this offset",
    }.items():
        with pytest.raises(DataError, match=message):
            read(location)
    monkeypatch.setattr(recording, "MAX_SECONDS", 0.1)
    with pytest.raises(DataError, match="longer than the limit"):
        read("a.wav")


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_the_tone_across_blocks(rate):
    samples = read(write_audio("a.wav", tone(140, rate), rate))
    np.testing.assert_allclose(samples[500:-500], 32768 * tone(140)[500:-500], atol=5, rtol=0)


def test_resampling_and_channels_are_said_once():
    stereo = np.stack([noise(), -noise()], axis=1)
    files = {
        "lo": write_audio("lo.wav", rate=8000),
        "hi": write_audio("hi.wav", rate=44100),
        "st": write_audio("st.wav", stereo),
    }
    data = audio_dir("data", {f"{name}{copy}": path for name, path in files.items() for copy in (1, 2)})
    said = run_tool("make-features", "--nj", 2, data).err.splitlines()
    assert len(said) == 3
    assert "make-features: 2 utterances: resampled from 44100 to 16000 Hz" in said
    assert sum("warning: 2 utterances" in line for line in said) == 2


def test_a_channel_for_each_utterance():
    call = write_audio("call.wav", np.stack([noise(seed=1), noise(seed=2)], axis=1))
    segments = ["a call 0 -1", "b call 0 -1 1", "c call 0 -1", "d call 0 -1 2"]
    clips = ClipTable(DataDir(audio_dir("data", {"call": call}, segments=segments, utt2channel=["c B"])))
    with AudioReader() as reader:
        for key, seed in (("a", 1), ("b", 2), ("c", 2)):
            np.testing.assert_array_equal(reader.read(clips[key]), noise(seed=seed))
        with pytest.raises(DataError, match="no channel 2"):
            reader.read(clips["d"])


def test_segments_follow_kaldi(kaldi):
    ends = {"clipped": 1.3, "over": 1.6, "rest": -1, "short": 0.55, "inside": 0.87654}
    segments = [f"{key} r 0.5 {end}" for key, end in ends.items()] + ["late r 1.2 1.4", "odd r 0.12349 0.5"]
    data = audio_dir("data", {"r": write_audio("r.wav", noise())}, segments=segments)
    (data / "utt2spk").unlink()
    kaldi("extract-segments scp:data/wav.scp data/segments ark:k.ark")
    theirs, clips = dict(kaldiio.load_ark("k.ark")), ClipTable(DataDir(data))
    run_tool("compute-durations", "--max-bad", 0.5, "--nj", 1, data)
    assert set(table("data/utt2dur")) == set(theirs) == {"clipped", "rest", "inside", "odd"}
    assert set(table("data/log/compute-durations.skipped")) == {"over", "short", "late"}
    with AudioReader() as reader:
        for key, (_, samples) in theirs.items():
            np.testing.assert_array_equal(reader.read(clips[key]), samples)


def test_a_recording_is_decoded_once_for_all_its_segments(any_command):
    write_audio("long.wav", noise(110))
    recordings = {name: f"echo {name} >> runs; cat long.wav |" for name in "ab"}
    segments = [f"u{number:04d} {'ab'[number % 2]} {number / 10} {number / 10 + 0.2}" for number in range(1000)]
    data = audio_dir("data", recordings, segments=segments, utt2spk=[f"u{number:04d} s" for number in range(1000)])
    run_tool("make-features", "--nj", 1, data)
    assert len(table("data/feats.scp")) == 1000
    assert lines("runs") == ["a", "b"]


def test_long_audio_is_never_held_whole():
    with soundfile.SoundFile("long.wav", "w", 16000, 1) as file:
        for _ in range(30):
            file.write(noise(60))
    tracemalloc.start()
    with AudioReader(8000) as reader:
        assert sum(len(block) for block in reader.blocks(Clip("long.wav"))) == 1800 * 8000
    assert tracemalloc.get_traced_memory()[1] < 25_000_000
    tracemalloc.stop()
