"""OpenAI's Whisper models by name: their download, and their conversion for CTranslate2, which runs them."""

import shutil
import subprocess
import sys
from pathlib import Path

from subtools.errors import SubtoolsError, suggestion
from subtools.files import absolute, digest
from subtools.files.atomic import new_directory
from subtools.files.fetching import DownloadError
from subtools.system.installation import EXTRAS, require
from subtools.tasks.speaker.published.cache import cached_directory, filling
from subtools.tasks.speaker.published.catalogue import HF, Release
from subtools.tasks.speaker.published.download import fetch_release

_KEPT = ["tokenizer.json", "preprocessor_config.json"]  # beside the converted weights
_FILES = ["model.safetensors", "config.json", "generation_config.json", "tokenizer_config.json", *_KEPT]
_PINS = {  # the commit, and the SHA-256 of the weights
    "whisper-tiny": (
        "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
        "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
    ),
    "whisper-base": (
        "e37978b90ca9030d5170a5c07aadb050351a65bb",
        "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
    ),
    "whisper-small": (
        "973afd24965f72e36ca33b3055d56a652f456b4d",
        "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b",
    ),
    "whisper-medium": (
        "abdf7c39ab9d0397620ccaea8974cc764cd0953e",
        "62f73550fa6db24b0c6f6c5962bd0dae80fa644e93cde9cd9c3792971b47fd28",
    ),
    "whisper-large-v3-turbo": (
        "41f01f3fe87f28c78e2fbf8b568835947dd65ed9",
        "542566a422ae4f3fd23f1ba11add198fca01bbf82e66e6a2857b3f608b1eb9d1",
    ),
}
WHISPERS = {
    name: Release(
        name=name,
        address=f"{HF}openai/{name}@{commit}",
        files=_FILES,
        sha256=sha256,
        licence="MIT" if "turbo" in name else "Apache-2.0",
    )
    for name, (commit, sha256) in _PINS.items()
}


def resolve_whisper(choice: str) -> Path:
    """The folder that CTranslate2 loads, for a name or for a model's folder in its format or that of transformers."""
    require("--asr", *EXTRAS["whisper"])
    folder = absolute(choice)
    if (folder / "model.bin").is_file():
        if not (folder / "tokenizer.json").is_file():  # faster-whisper would download one
            raise SubtoolsError(f"{folder} lacks the model's tokenizer.json")
        return folder
    if (folder / "config.json").is_file():
        files = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.glob("*.*"))]
        return _converted(f"whisper-{digest(files)}", folder)
    name = "whisper-" + choice.removeprefix(HF).removeprefix("openai/").removeprefix("whisper-")
    if name not in WHISPERS:
        raise SubtoolsError(f"{choice} is neither a recogniser's name nor its folder; {suggestion('', WHISPERS)}")
    return _converted(name, WHISPERS[name])


def _converted(name: str, source: Path | Release) -> Path:
    out = cached_directory(name)
    if out.is_dir():
        return out
    require(f"converting {name}", "torch")
    with filling(name) as downloads:
        if out.is_dir():  # another job has made it meanwhile
            return out
        if isinstance(source, Release):
            try:
                source = fetch_release(source, downloads).parent
            except DownloadError as error:
                raise SubtoolsError(
                    f"{error}. To do without the download, fetch openai/{name} from Hugging Face, and name its folder"
                ) from error
        with new_directory(out) as target:
            # In a process of its own, which gives its memory back. Whisper was published in float16.
            command = [sys.executable, "-P", "-m", "ctranslate2.converters.transformers", "--quantization", "float16"]
            command += ["--model", str(source), "--output_dir", str(target), "--force", "--copy_files", *_KEPT]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                reason = done.stderr.strip().rpartition("\n")[2] or "it may have run out of memory"
                raise SubtoolsError(f"cannot convert {source} as a Whisper model: {reason}")
        shutil.rmtree(downloads, ignore_errors=True)
    return out
