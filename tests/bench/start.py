"""A whole `subtools verify` after the model's first use, against the checkout that --released names."""

import os
import shutil
from pathlib import Path

import soundfile

from tests.bench.extraction import real_campplus
from tests.bench.measuring import measure, shell_lines, show

VERIFY = "python -m subtools verify campplus a.wav b.wav"


def run(folder, options):
    real_campplus(folder)
    for name, file in zip("ab", sorted((options.data / "librispeech/test").rglob("*.flac")), strict=False):
        soundfile.write(folder / f"{name}.wav", *soundfile.read(file, dtype="int16"))
    shutil.rmtree(folder / "cache/graphs", ignore_errors=True)
    lines = [f"SUBTOOLS_CACHE=cache {VERIFY}"]
    first = measure(lines[0], folder, one_core=True)[0]
    if options.released:
        shutil.copytree(options.released, folder / "released", copy_function=shutil.copyfile)
        measure("chmod -R u+w released && python -m compileall -q released/subtools", folder)
        old = "SUBTOOLS_CACHE=old_cache PYTHONPATH=$PWD/released"
        weights = Path(os.environ["SUBTOOLS_TEST_WEIGHTS"], "campplus_cn_en_common.pt").absolute()
        measure(f"{old} python -m subtools import-model auto {weights} old_model", folder)
        lines.append(f"{old} {VERIFY}")
    ours, *theirs = shell_lines(lines, folder, options.rounds)
    if theirs:
        show("`subtools verify campplus`, of 5 and 7 s", "the release before", ours, *theirs)
    return [f"On one core, the first verify takes {first:.1f} s, and a later one {min(ours.seconds):.2f} s."]
