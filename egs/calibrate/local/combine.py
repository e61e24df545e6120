"""Join several kinds of speech into one data directory with trials: `combine.py OUT CORPUS...`.

A corpus's folder names its kind, in the table utt2kind. Strangers are paired only within a kind, and within a gender
or a language where that is known. A speaker's language is the part of the name before `_`, as in `fi_3`.
"""

import sys
from itertools import combinations
from pathlib import Path

from subtools.corpora.layouts import detect_layout, import_corpus
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.dataops import combine
from subtools.kaldi.tables import write_table


def trial_lines(data: DataDir) -> list[str]:
    """All pairs from different sessions, but for strangers who are too easy to tell apart."""
    sessions, genders, lines = data.table("utt2session"), data.table("spk2gender"), []
    groups = {speaker: (genders.get(speaker), speaker.rpartition("_")[0]) for speaker in data.utt2spk.values()}
    for (first, one), (second, other) in combinations(data.utt2spk.items(), 2):
        if groups[one] == groups[other] and sessions.get(first, first) != sessions.get(second, second):
            lines.append(f"{first} {second} {'target' if one == other else 'nontarget'}\n")
    return lines


out, *corpora = map(Path, sys.argv[1:])
parts = {corpus.name: out.with_name(f"{out.name}_{corpus.name}") for corpus in corpora}
for corpus in corpora:
    import_corpus(detect_layout(corpus), corpus, parts[corpus.name])
kinds = {kind: DataDir(path) for kind, path in parts.items()}
combine(list(kinds.values()), out)
write_table(out / "utt2kind", {key: kind for kind, data in kinds.items() for key in data.utterances})
(out / "trials").write_text("".join(line for data in kinds.values() for line in trial_lines(data)))
