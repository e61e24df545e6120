"""The real speech that the benchmarks share."""

from itertools import cycle

import soundfile

from tests.bench.measuring import measure

HOURS = 2


def two_hours(folder, options):
    """A data directory of 16-bit WAV files. The corpus is repeated as far as need be."""
    data = folder / "speech"
    if not data.exists():
        (data / "audio").mkdir(parents=True)
        keys, seconds = [], 0
        for number, file in enumerate(cycle(sorted((options.data / "librispeech").rglob("*.flac")))):
            samples, rate = soundfile.read(file, dtype="int16")
            keys.append(f"{file.stem}-{number}")
            soundfile.write(data / "audio" / f"{keys[-1]}.wav", samples, rate)
            if (seconds := seconds + len(samples) / rate) >= HOURS * 3600:
                break
        (data / "wav.scp").write_text("".join(f"{key} {data}/audio/{key}.wav\n" for key in sorted(keys)))
        (data / "utt2spk").write_text("".join(f"{key} {key.split('-')[0]}\n" for key in sorted(keys)))
    return data


def frames(folder, options):
    """An scp of 80 fbanks after CMN."""
    if not (folder / "frames").exists():
        measure(
            f"subtools subset-data --num-utts 200 {two_hours(folder, options)} some && subtools make-features "
            "--config fbank80.conf some && subtools normalize-features --vad false some frames",
            folder,
        )
    return folder / "frames/feats.scp"
