"""The audio of a labelled corpus, with its speakers' names as people wrote them."""

import tempfile
from pathlib import Path

from subtools.audio.reader import Clip, ClipTable
from subtools.corpora import folder as folders
from subtools.corpora import manifest
from subtools.corpora.layouts import require_corpus
from subtools.files import absolute
from subtools.files.text import decode, to_bytes
from subtools.kaldi.datadir import DataDir, is_data_dir


def labelled_clips(corpus: Path, encoding: str) -> tuple[list[str], list[Clip], dict[str, str]]:
    """Each recording's speaker and clip, and why any rows of a manifest are unusable.

    `corpus` is a folder of <speaker>/<audio>, a manifest or a data directory. `encoding` is for names that are not
    Unicode.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder, names, skipped = corpus, {}, {}
        if not is_data_dir(corpus):
            require_corpus(corpus)
            listed = manifest.read(absolute(corpus), encoding) if corpus.is_file() else folders.read(absolute(corpus))
            folder, names = Path(scratch, "data"), listed.speaker_names
            if listed.utt2spk:  # the caller names the bad rows, as their list would vanish with the scratch folder
                skipped, listed.skipped = listed.skipped, {}
            listed.write(folder, corpus, max_bad=1)
        data = DataDir(folder)
        data.require("utt2spk", "write it with lines of `utterance speaker`")
        clips = ClipTable(data)
        speakers = [decode(to_bytes(names.get(key, key)), "a name", encoding) for key in data.utt2spk.values()]
        return speakers, [clips[key] for key in data.utt2spk], skipped
