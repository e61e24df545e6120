"""Writing the results of a file or of a folder, in the format that the output's suffix names."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from subtools.diarization.rttm import write_rttm
from subtools.files import guard
from subtools.files.atomic import write_text
from subtools.tasks.speaker.diarizing.result import WORD_FORMATS, Diarization
from subtools.transcripts.writing import plain_text


def own_files(out: Path, recordings: Iterable[str]) -> dict[str, Path]:
    """Subtitles and pages hold one recording. So for a folder, the output talks.srt stands for talks/RECORDING.srt."""
    if out.suffix.lower() not in (".srt", ".vtt", ".html"):
        return {}
    names = {key: re.sub(r"[%/\\]", lambda mark: quote(mark[0], safe=""), key) for key in recordings}
    files = {key: out.with_suffix("") / (name + out.suffix) for key, name in names.items()}
    for path in files.values():
        guard.protect(path)
    return files


def save_results(out: Path, results: Mapping[str, Diarization], files: Mapping[str, Path] | None) -> None:
    """`files` is what `own_files` gave, and None if the audio was one file. The path - is the standard output."""
    suffix = out.suffix.lower()
    if str(out) == "-" and any(result.transcript is not None for result in results.values()):
        print(_text(results, headings=files is not None), end="")
    elif suffix not in WORD_FORMATS:
        write_rttm(out, {key: result.turns for key, result in results.items()})
    elif files is None or files:
        for key, result in results.items():
            result.save(files[key] if files else out, key)
    elif suffix == ".txt":
        write_text(out, _text(results, headings=True))
    else:
        records = {key: result.to_json(embeddings=False) for key, result in results.items()}
        segments = [{"recording": key} | one for key, record in records.items() for one in record.pop("segments")]
        write_text(out, json.dumps({"segments": segments, "recordings": records}, ensure_ascii=False) + "\n")


def _text(results: Mapping[str, Diarization], headings: bool) -> str:
    return "\n".join((f"# {key}\n" if headings else "") + plain_text(one.segments) for key, one in results.items())
