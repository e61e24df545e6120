"""Finding every fault of a data directory in one pass, and repairing it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from subtools.errors import DataError, SubtoolsError, excerpt
from subtools.files.atomic import scratch_directory
from subtools.files.text import fields, to_bytes
from subtools.kaldi.datadir import DataDir, Kind, install_tables, parse_length, write_speakers
from subtools.kaldi.dataops import write_sorted
from subtools.kaldi.matrices import parse_ranges
from subtools.kaldi.segments import Segment, parse_channel
from subtools.kaldi.skips import known_skips, skip_list, write_skips
from subtools.kaldi.streams import Location
from subtools.kaldi.tables import c_sorted, read_rows, write_table

# An utterance that one of these lacks is unusable. The others may be partial.
_ESSENTIAL = ("utt2spk", "segments", "wav.scp", "feats.scp", "vad.scp")
_LENGTHS = ("utt2dur", "utt2num_frames", "reco2dur")
_KNOWN = (*_ESSENTIAL, *_LENGTHS, "spk2utt", "text", "utt2channel", "utt2session", "spk2gender", "cmvn.scp")


@dataclass
class Findings:
    """Faults and warnings, as {what is wrong: [each place]}, and the utterances that faults make unusable."""

    faults: dict[str, list[str]] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    corrections: dict[str, dict[str, str]] = field(default_factory=dict)  # by table, the true values

    def fault(self, what: str, where: str) -> None:
        self.faults.setdefault(what, []).append(where)

    def correct(self, table: str, key: str, stated: str, true: float) -> None:
        self.fault(f"{table}: wrong lengths", f"{key}: {stated}, not {true:.10g}")
        self.corrections.setdefault(table, {})[key] = f"{true:.10g}"

    def warn(self, what: str, where: str) -> None:
        self.warnings.setdefault(what, []).append(where)


class Inspection:
    """A check of all tables of a data directory. Making one fills `findings`, and `repair` acts on them."""

    def __init__(self, data: DataDir) -> None:
        self.data, self.findings = data, Findings()
        self._sizes: dict[str, int | None] = {}
        self.utt2spk = self._speakers()
        self.utt2reco: dict[str, str] = {}
        for name in sorted(data.files(), key=lambda name: name != "segments"):
            kind = data.kind(name)
            if name not in ("utt2spk", "spk2utt") and kind not in ("trials", "other"):
                self._check_keys(name, kind)
        if not data.has("wav.scp") and (data.has("segments") or not data.has("feats.scp")):
            self.findings.fault("a file is missing", "wav.scp")

    def good_rows(self, name: str, findings: Findings) -> tuple[dict[str, str], dict[str, str]]:
        """A known table's sound rows, and the reason for each key that has none."""
        rows: dict[str, str] = {}
        bad: dict[str, str] = {}
        repeated: dict[str, list[int]] = {}
        previous, in_order = b"", True
        for number, key, value in read_rows(self.data.path / name):
            if in_order:
                current = to_bytes(key)
                in_order, previous = previous <= current, current
            if key in rows or key in bad:
                repeated[key] = []
                if rows.get(key) != value:  # nobody can say which of the two is right
                    rows.pop(key, None)
                    bad[key] = f"{name} has different lines for it"
            elif problem := self._problem(name, value):
                findings.fault(f"{name}: {problem[0]}", f"line {number}, {key}: {problem[1]}")
                bad[key] = f"{name}: {problem[0]}: {problem[1]}"
            else:
                rows[key] = value
        if repeated:
            for number, key, _ in read_rows(self.data.path / name):
                if key in repeated:
                    repeated[key].append(number)
        for key, numbers in repeated.items():
            findings.fault(f"{name}: duplicate keys", f"{key} on lines {' and '.join(map(str, numbers[:5]))}")
        if not in_order:
            findings.warn("not sorted in C order, which Kaldi needs; fix-data sorts", name)
        with open(self.data.path / name, "rb") as stream:
            head = stream.read(65536)
        if b"\r" in head or b"\0" in head or head.startswith(b"\xef\xbb\xbf"):
            findings.warn("has Windows line ends or encoding, which Kaldi misreads; fix-data converts", name)
        return rows, bad

    def _problem(self, name: str, value: str) -> tuple[str, str] | None:
        """The kind of fault in one value and its detail, or None if the value is sound."""
        if not value:
            return None if name == "text" else ("keys without a value", "nothing follows the key")
        try:
            if name.endswith(".scp"):
                return self._location_problem(Location.parse(value))
            if name == "segments":
                Segment.parse(value)
            elif name == "utt2channel":
                parse_channel(value)
        except DataError as error:
            return "malformed lines", str(error)
        if name in ("utt2spk", "utt2session") and len(fields(value)) > 1:
            return "malformed lines", f"expected one word, found {excerpt(value)}"
        if name in _LENGTHS and parse_length(value) is None:
            return "malformed lines", f"{excerpt(value)} is not a length"
        if name == "spk2gender" and value not in ("m", "f"):
            return "malformed lines", f"expected m or f, found {excerpt(value)}"
        return None

    def _location_problem(self, location: Location) -> tuple[str, str] | None:
        if location.is_pipe:
            return None
        parse_ranges(location.ranges)
        if location.offset is None:
            return None if os.path.isfile(location.path) else ("missing files", location.path)
        if location.path not in self._sizes:
            self._sizes[location.path] = os.path.getsize(location.path) if os.path.isfile(location.path) else None
        if (size := self._sizes[location.path]) is None:
            return "missing files", location.path
        return ("offsets past the end of their archive", str(location)) if location.offset >= size else None

    def _speakers(self) -> dict[str, str]:
        findings, listed = self.findings, []
        if self.data.has("spk2utt"):
            groups = self.good_rows("spk2utt", findings)[0]
            listed = [(key, speaker) for speaker, keys in groups.items() for key in fields(keys)]
        else:
            findings.warn("missing, and Kaldi needs it; fix-data writes it", "spk2utt")
        if not self.data.has("utt2spk"):
            findings.fault("a file is missing", "utt2spk")
            return dict(listed)
        utt2spk, bad = self.good_rows("utt2spk", findings)
        findings.unusable |= bad
        if not utt2spk and not bad:
            findings.fault("a file is empty", "utt2spk")
        if self.data.has("spk2utt"):
            for key in c_sorted({key for key, _ in utt2spk.items() ^ set(listed)} - bad.keys()):
                findings.fault("spk2utt: disagrees with utt2spk", key)
        for first, second in pairwise(c_sorted(utt2spk)):
            if utt2spk[first] != utt2spk[second] and to_bytes(utt2spk[first]) > to_bytes(utt2spk[second]):
                findings.warn(
                    "utt2spk: sorting by utterance and by speaker give different orders. subtools does not mind, but "
                    "Kaldi's own sort check would fail; for Kaldi, start each id with `<speaker>-`",
                    f"{first} comes before {second}",
                )
                break
        return utt2spk

    def _check_keys(self, name: str, kind: Kind) -> None:
        findings = self.findings
        expected = self.keys(kind, self.utt2spk)
        try:
            if name in _KNOWN:
                rows, bad = self.good_rows(name, findings)
            else:
                rows, bad = {key: "" for _, key, _ in read_rows(self.data.path / name)}, {}
        except SubtoolsError as error:
            findings.fault("a file is unreadable", str(error))
            return
        if name == "segments":
            self.utt2reco = {key: fields(value, 1)[0] for key, value in rows.items()}
        essential = name in _ESSENTIAL
        for key in (key for key in rows if key not in expected and key not in findings.unusable):
            if essential and kind == "utterance":
                findings.fault(f"{name}: utterances that utt2spk lacks", key)
                findings.unusable[key] = "not in utt2spk"
            else:
                findings.warn(f"{name}: lines for {kind}s that are not in use", key)
        missing = [key for key in expected if key not in rows and key not in bad]
        skipped = known_skips(self.data.path) if missing else {}
        for key in missing:
            if key in skipped and name not in ("wav.scp", "segments"):
                findings.warn(f"{name}: lacks utterances that were skipped; fix-data removes them", key)
            elif essential:
                findings.fault(f"{name}: lacks {kind}s", key)
            elif name in _KNOWN and name != "utt2session":
                findings.warn(f"{name}: lacks {kind}s", key)
            if essential:
                bad[key] = skipped.get(key, f"not in {name}")
        if essential and kind == "recording":
            bad = {key: f"its recording {reco}: {bad[reco]}" for key, reco in self.utt2reco.items() if reco in bad}
        if essential or name == "utt2channel":  # without its line, an utterance would read the other party's channel
            findings.unusable = bad | findings.unusable

    def keys(self, kind: Kind, utt2spk: dict[str, str]) -> Collection[str]:
        """The keys that a table of this kind has for these utterances."""
        if kind == "speaker":
            return dict.fromkeys(utt2spk.values())
        if kind == "recording":
            return dict.fromkeys(recording for key, recording in self.utt2reco.items() if key in utt2spk)
        return utt2spk


def repair(inspection: Inspection) -> tuple[int, Path | None]:
    """Drop what is unusable and rewrite every table clean. Returns the utterances kept, and the backup if any."""
    data, findings = inspection.data, inspection.findings
    for what in ("a file is unreadable", "a file is missing"):
        if fatal := [where for where in findings.faults.get(what, []) if where != "utt2spk" or not inspection.utt2spk]:
            raise SubtoolsError(f"cannot repair {data.path}: {what}: {fatal[0]}")
    kept = {key: speaker for key, speaker in inspection.utt2spk.items() if key not in findings.unusable}
    if not kept:
        cause = "".join(f" For example, {key}: {reason}." for key, reason in list(findings.unusable.items())[:1])
        raise SubtoolsError(
            f"no utterance of {data.path} is usable, so nothing was changed.{cause} "
            "If files have moved, use `subtools relocate-data`; if archives are gone, `subtools make-features`"
        )
    with scratch_directory(data.path / "fixed") as target:
        write_speakers(target, kept)
        for name in data.files():
            kind = data.kind(name)
            if name in ("utt2spk", "spk2utt") or kind in ("trials", "other"):
                continue
            wanted = inspection.keys(kind, kept)
            if name in _KNOWN:
                rows = inspection.good_rows(name, Findings())[0] | findings.corrections.get(name, {})
                write_table(target / name, {key: value for key, value in rows.items() if key in wanted})
            else:
                write_sorted(target / name, [row[1:] for row in read_rows(data.path / name) if row[1] in wanted])
        backup = install_tables(target, data.path)
    if findings.unusable:
        write_skips(skip_list(data.path, "fix-data"), findings.unusable)
    return len(kept), backup
