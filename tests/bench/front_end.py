"""Stage 0 against Kaldi's programs."""

import kaldiio
import numpy as np

from subtools.system.installation import bundled
from tests.bench.measuring import in_child, shell_lines, show
from tests.bench.speech import two_hours

FBANK = "compute-fbank-feats --dither=0 --num-mel-bins=80 {} scp:speech/wav.scp ark,scp:$PWD/raw.ark,raw.scp"
VAD = f"--config={bundled('conf')}/vad.conf"
ALLOCATOR = f"export MALLOC_TRIM_THRESHOLD_={2**31 - 1} MALLOC_MMAP_MAX_=0"  # what our jobs set for themselves
# Every turn is a first run: it has no archives to truncate or to compare with, and no other turn's pages to write out.
CLEAR = "rm -rf speech/{data,feats.scp,vad.scp} nosil && sync", "rm -f {raw,vad,nosil}.ark && sync"


def compare(ours, theirs):
    pairs = list(zip(*(kaldiio.load_scp_sequential(str(scp)) for scp in (ours, theirs)), strict=True))
    # A frame whose energy rounds to the other side of the VAD's threshold changes an utterance's length.
    errors = [np.abs(a - b).mean() for (key, a), (same, b) in pairs if key == same and a.shape == b.shape]
    assert len(errors) >= 0.995 * len(pairs), (len(errors), len(pairs), np.mean(errors))
    assert np.mean(errors) < 1e-4, (len(errors), len(pairs), np.mean(errors))


def run(folder, options):
    two_hours(folder, options)
    lines = "subtools make-features --nj 1 --num-mel-bins 80 speech", f"{ALLOCATOR} && {FBANK.format('')}"
    show("80 fbanks of 2 hours", "compute-fbank-feats", *shell_lines(lines, folder, options.rounds, CLEAR))
    in_child(compare, folder / "speech/feats.scp", folder / "raw.scp")

    # Both sides store raw features, VAD decisions and normalised features. Kaldi's VAD needs a column of energy.
    lines = (
        "subtools make-features --nj 1 --num-mel-bins 80 --use-energy --vad-config vad.conf --normalized nosil speech",
        f"{ALLOCATOR} && {FBANK.format('--use-energy=true')} && "
        f"compute-vad {VAD} scp:raw.scp ark,scp:$PWD/vad.ark,vad.scp && "
        "apply-cmvn-sliding --center=true --cmn-window=300 scp:raw.scp ark:- | "
        "select-voiced-frames ark:- scp,s,cs:vad.scp ark,scp:$PWD/nosil.ark,nosil.scp",
    )
    show("all of stage 0", "Kaldi's four programs", *shell_lines(lines, folder, options.rounds, CLEAR))
    in_child(compare, folder / "speech/feats.scp", folder / "raw.scp")
    in_child(compare, folder / "nosil/feats.scp", folder / "nosil.scp")
