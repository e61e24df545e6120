"""Files as recorders, taggers and `cat` leave them. The truth is what went in: a tone of known pitch at each time."""

import io
import struct
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError
from tests.support import audio_dir, noise, run_tool, table, tone

ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)
BARE = {"write_xing": "0", "id3v2_version": "0"}
PICTURE = np.random.default_rng(0).bytes(30000)


def tones(*pitches, rate=16000):
    return np.concatenate([tone(1, rate, hertz) for hertz in pitches])


def encoded(kind, codec, *tracks, rate=16000, layout="mono", stamp=lambda time: time, title="", **options):
    """`stamp` maps the time of a packet to the time that is written."""
    file = io.BytesIO()
    with av.open(file, "w", kind, options=options) as container:
        container.metadata.update({"title": title} if title else {})
        streams = [container.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                tick = float(packet.time_base)
                packet.pts = packet.dts = round(stamp(packet.pts * tick) / tick)
                container.mux(packet)
    return file.getvalue()


def saved(samples, kind, subtype=None, rate=16000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind)
    return file.getvalue()


def read(data, channel=None, name="file"):
    """The samples at 16 kHz, and the warnings."""
    Path(name).write_bytes(data)
    with AudioReader(16000) as reader:
        samples = reader.read(Clip(name, channel=channel))
    return samples, " ".join(note for note in reader.notes if note.startswith("warning") and "band" not in note)


def assert_pitches(samples, *expected):
    """One pitch for each second; 0 is silence."""
    assert abs(len(samples) / 16000 - len(expected)) < 0.25
    middles = [samples[16000 * second + 5600 :][:8000] for second in range(len(expected))]
    assert [2 * np.abs(np.fft.rfft(part)).argmax() if part.std() > 100 else 0 for part in middles] == list(expected)


WRITERS = {
    "wav": lambda x, rate: saved(x, "WAV", rate=rate),
    "wav24": lambda x, rate: saved(x, "WAV", "PCM_24", rate),
    "flac": lambda x, rate: saved(x, "FLAC", rate=rate),
    "aiff": lambda x, rate: saved(x, "AIFF", rate=rate),
    "vorbis": lambda x, rate: saved(x, "OGG", rate=rate),
    "opus": lambda x, rate: saved(x, "OGG", "OPUS", rate),
    "mp3": lambda x, rate: encoded("mp3", "libmp3lame", x, rate=rate),
    "bare mp3": lambda x, rate: encoded("mp3", "libmp3lame", x, rate=rate, **BARE),
    "aac": lambda x, rate: encoded("adts", "aac", x, rate=rate),
    "m4a": lambda x, rate: encoded("mp4", "aac", x, rate=rate),
    "ts": lambda x, rate: encoded("mpegts", "mp2", x, rate=rate),
}


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("kind", WRITERS)
def test_joined_files_are_read_in_a_row(kind, rate):
    samples, said = read(WRITERS[kind](tones(300), 16000) + WRITERS[kind](tones(900, rate=rate), rate))
    assert_pitches(samples, 300, 900)
    assert ("another sample rate" in said) == (rate != 16000)


@pytest.mark.parametrize("kind", WRITERS)
def test_tags_and_padding_are_passed_over(kind):
    data = WRITERS[kind](tones(300, 900), 16000)
    ape = b"APETAGEX" + bytes(24) + PICTURE + b"APETAGEX" + bytes(24)
    for odd in (ID3 + data, data + bytes(3000), data + b"TAG" + b"x" * 125, data + ape):
        assert_pitches(read(odd)[0], 300, 900)
    assert not read(data)[1]
    assert not read(ID3 + data)[1]
    assert not read(data + bytes(3000))[1]


@pytest.mark.parametrize(
    ("kind", "codec"),
    [
        *(("wav", codec) for codec in ("libmp3lame", "adpcm_ms", "adpcm_yamaha", "g722")),
        *(("caf", codec) for codec in ("adpcm_ima_qt", "alac")),
        *(("matroska", codec) for codec in ("aac", "pcm_s24le")),
        ("au", "g722"),
        ("tta", "tta"),
        ("ogg", "flac"),
        ("latm", "aac"),
    ],
)
def test_any_codec_in_any_container(kind, codec):
    samples, said = read(encoded(kind, codec, tones(300, 900)))
    assert_pitches(samples, 300, 900)
    assert not said


def test_an_mp3_that_starts_within_a_frame():
    loud_then_soft = np.r_[noise() / 32768, tones(300, 300, 900) / 30]
    samples, _ = read(saved(loud_then_soft, "MP3")[100:], name="capture.mp3")
    assert_pitches(samples[16000:], 300, 300, 900)


def test_a_stream_that_turns_stereo_keeps_both_channels():
    data = b"".join(encoded("adts", "aac", tones(hz), layout=layout) for hz, layout in ((300, "mono"), (900, "stereo")))
    for channel in (0, 1):
        assert_pitches(read(data, channel)[0], 300, 900)


@pytest.mark.parametrize(
    ("kind", "codec", "options"),
    [("webm", "libopus", {"live": "1"}), ("webm", "libopus", {}), ("mp4", "aac", {}), ("mpegts", "mp2", {})],
)
def test_a_gap_in_the_time_stamps_is_silence(kind, codec, options):
    options |= {"pes_payload_size": "0"} if kind == "mpegts" else {}
    samples, said = read(encoded(kind, codec, tones(300, 900), stamp=lambda time: time + 2 * (time >= 1), **options))
    assert_pitches(samples, 300, 0, 0, 900)
    assert "gaps" in said


@pytest.mark.parametrize("stamp", [lambda time: time + 3, lambda time: max(time, round(time / 0.08) * 0.08)])
def test_a_late_start_and_jitter_change_nothing(stamp):
    samples, said = read(encoded("matroska", "flac", tones(300, 900), stamp=stamp))
    np.testing.assert_allclose(samples, 32768 * tones(300, 900), atol=1)
    assert not said


def test_one_wrong_time_stamp_shifts_nothing():
    whole = encoded("matroska", "flac", tones(300, 900), live="1")
    for wrong in (9000, -9000):
        data = bytearray(whole)
        with av.open(io.BytesIO(data)) as container:
            at = [packet.pos for packet in container.demux()][3]
        data[at + 1 : at + 3] = struct.pack(">h", wrong)
        assert_pitches(read(data)[0], 300, 900)


def test_long_pauses_take_no_room_and_absurd_ones_are_closed():
    Path("long.mka").write_bytes(encoded("matroska", "flac", tones(300, 900), stamp=lambda t: t + 3000 * (t > 1)))
    tracemalloc.start()
    with AudioReader() as reader:
        assert_pitches(reader.read(Clip("long.mka", 3000, 3002)), 0, 900)
    assert tracemalloc.get_traced_memory()[1] < 5_000_000
    tracemalloc.stop()
    samples, said = read(encoded("matroska", "flac", tones(300, 900), stamp=lambda time: time + 80000 * (time > 1)))
    assert_pitches(samples, 300, 900)
    assert "jump too far" in said
    Path("many.mka").write_bytes(encoded("matroska", "flac", tones(300, 900), stamp=lambda time: time * 10000))
    with AudioReader() as reader:
        assert reader.seconds(Clip("many.mka")) < 3700


def test_sound_that_starts_after_the_pictures_keeps_its_time():
    with av.open("film.mkv", "w") as film:
        video, audio = film.add_stream("ffv1", rate=1), film.add_stream("flac", rate=16000, layout="mono")
        video.codec_context.width = video.codec_context.height = 16
        frame = av.AudioFrame.from_ndarray(tones(300)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 16000, 32000, Fraction(1, 16000)
        film.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode(None)])
        film.mux([*audio.encode(frame), *audio.encode(None)])
    assert_pitches(read(Path("film.mkv").read_bytes())[0], 0, 0, 300)


@pytest.mark.parametrize("kind", ["m4a", "aac", "mp3", "opus"])
def test_damage_in_the_middle_is_said_and_keeps_the_time_line(kind):
    data = bytearray(WRITERS[kind](tones(300, 500, 700, 900, 1100), 16000))
    data[len(data) // 2 : len(data) // 2 + 300] = PICTURE[:300]
    samples, said = read(data)
    assert_pitches(samples[:16000], 300)
    assert_pitches(samples[64000:], 1100)
    assert "silence" in said


def test_tracks_are_channels():
    data = encoded("matroska", "flac", tones(300), tones(900, 900))
    samples, said = read(data)
    assert_pitches(samples, 300, 0)
    assert "channel 0 of several audio tracks" in said
    assert "--channel" in said
    assert_pitches(read(data, 1)[0], 900, 900)
    assert not read(data, 1)[1]
    with pytest.raises(DataError, match="no channel 2"):
        read(data, 2)


def test_an_ogg_without_its_end_mark():
    data = saved(tones(300, 500, 900), "OGG", "OPUS")
    samples, said = read(data[: data.rindex(b"OggS")])
    assert_pitches(samples[:32000], 300, 500)
    assert "no end mark" in said


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_wav_header_with_wrong_sizes(subtype):
    data = saved(noise(), "WAV", subtype)
    at = data.index(b"data") + 4
    size = len(data) - at - 4
    for claimed, expected, warning in ((len(data), noise(), "promises more"), (size // 2, noise()[:8000], "unread")):
        samples, said = read(data[:at] + struct.pack("<I", claimed) + data[at + 4 :])
        np.testing.assert_array_equal(samples, expected)
        assert warning in said
    samples, said = read(data + b"LIST" + struct.pack("<I", 999) + PICTURE[:999] + b"\0id3 \0\1\0\0" + PICTURE[:256])
    assert len(samples) == 16000
    assert not said


@pytest.mark.parametrize("count", [0, 8000])  # an encoder that writes to a pipe leaves 0
def test_other_headers_that_count_too_few_samples(count):
    flac = bytearray(saved(noise(), "FLAC"))
    flac[22:26] = struct.pack(">I", count)
    np.testing.assert_array_equal(read(flac)[0], noise())
    assert "left unread" in read(2 * saved(noise(), "CAF"))[1]


def test_a_cut_mp3_with_a_cover_and_a_cut_file_of_two_tracks_are_refused():
    cover = b"ID3\3\0\0\0\1\0\0" + bytes(2**14)
    mp3, mka = encoded("mp3", "libmp3lame", tones(300, 900)), encoded("matroska", "flac", *[tones(300, 900)] * 2)
    for data in (cover + mp3[: len(mp3) // 2], mka[: len(mka) // 3]):
        with pytest.raises(DataError, match="cut short"):
            read(data)


def test_a_title_that_is_not_utf8():
    assert_pitches(read(encoded("matroska", "flac", tones(300), title="Jorg").replace(b"Jorg", b"J\xf6rg"))[0], 300)


def test_raw_pcm_is_refused_with_the_line_to_use():
    with pytest.raises(DataError, match=r"raw PCM.*`sox -t raw .* 'a b.pcm' -t wav - \|`"):
        read(noise().tobytes(), name="a b.pcm")


def test_a_tool_warns_once_and_names_a_file():
    for name in "ab":
        Path(name).write_bytes(encoded("webm", "libopus", tones(300, 900), stamp=lambda time: time + (time >= 1)))
    said = run_tool("compute-durations", "--nj", 1, audio_dir("data", {"a": "a", "b": "b"})).err
    assert said.count("gaps") == 1
    assert "warning: 2 utterances" in said
    assert "(first in a)" in said
    assert float(table("data/utt2dur")["b"]) == pytest.approx(3, abs=0.03)
