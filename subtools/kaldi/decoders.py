"""The commands that a table may run unasked: decoders, in forms that read local files and write to the pipe.

`parse_pipeline` turns a line into the programs' arguments, so that no shell is needed. Whatever the table `DECODERS`
does not list is refused. That leaves out each program's ways to write a file, open an address or run something:

    sox              an output file, `|command`, URLs, playlists, devices, --effects-file, effects that open files
    ffmpeg           an output file, protocols, playlists, lavfi, -report, two-pass logs, filters that open files
    flac, gunzip     without -c they write a file beside their input
    sph2pipe         a second file name is an output
    wav-reverberate  --config; and it hands an input `command |` to a shell, so we run that for it
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# FFmpeg's containers that hold their own sound. Playlists and others that open further files or addresses are left out.
FFMPEG_FORMATS = (
    "mov,mp3,aac,matroska,ogg,flac,wav,amr,asf,avi,mpeg,mpegts,flv,ac3,wv,ape,caf,aiff,au,w64,voc,eac3,dts,truehd,"
    "loas,tta,tak,shn,mpc,mpc8,nut,rm,mxf,dv,wtv,qcp,dss,oma,ilbc,g722,g729,nistsphere"
)
_FFMPEG_TYPES = f"{FFMPEG_FORMATS},s16le,s16be,s24le,s32le,f32le,u8,mulaw,alaw,gsm"
_FILTER = r"(aresample|aformat|asetrate|atempo|atrim|pan|volume|highpass|lowpass)=[\w.=:|+*<-]+"
_SOX_TYPES = "wav|wavpcm|flac|sph|nist|sox|aiff?|au|mp3|ogg|vorbis|gsm|amr-[nw]b|raw|al|ul|sw|[suf](8|16|24|32)"
_NUMBER = r"[-+=]?\.?\d[\w.,:%+-]*"  # also 8k, 1:30.5 and 300-3400


@dataclass(frozen=True)
class Decoder:
    """The forms in which one program may be called. Each word gets a role, and the roles must be in `usage`'s order."""

    usage: str  # a pattern of roles; a word that has no other is a FILE
    roles: Mapping[str, str] = field(default_factory=dict)  # a pattern for the words of each role
    pairs: str = ""  # a pattern for the options whose value is the next word; these are an OPTION too
    effects: str = ""  # a pattern for the first word of the EFFECTS, which run to the end
    guards: Mapping[str, str] = field(default_factory=dict)  # what we put before each word of a role
    is_kaldi: bool = False  # then an input may be `command |`, also in an option of the role SOUNDS


_GUNZIP = Decoder(
    usage="(OPTION)* (STDOUT (OPTION|STDOUT)* (FILE|PIPE)*)?",
    roles={"STDOUT": "-[dfq]*c[dfq]*|--stdout", "OPTION": "-[dfq]+|--(decompress|force|quiet)"},
)
DECODERS = {
    "cat": Decoder(usage="(FILE|PIPE)*"),
    "gunzip": _GUNZIP,
    "gzip": _GUNZIP,
    "flac": Decoder(
        usage="(OPTION)* STDOUT (OPTION|STDOUT)* (FILE|PIPE)",
        roles={
            "STDOUT": "-[dsfF]*c[dsfF]*|--stdout",
            "OPTION": f"-[dsfF]+|--(decode|force|(totally-)?silent|decode-through-errors|(skip|until)={_NUMBER})",
        },
    ),
    "sph2pipe": Decoder(usage="(OPTION)* FILE", roles={"OPTION": "-[pua]"}, pairs=r"-[cf] \w+|-[ts] [\d.]*:[\d.]*"),
    "sox": Decoder(
        usage="((OPTION)* (FILE|PIPE))+ (OPTION)* PIPE (EFFECTS)?",
        roles={
            "PIPE": "-p?",
            "OPTION": rf"-[mMGDRqLBx]|-V\d?|-[rcb]\d+k?|-t({_SOX_TYPES})|--(ignore-length|no-dither|norm|guard)",
        },
        pairs=rf"(-t|--type) \.?({_SOX_TYPES})|(-[rcbvC]|--(rate|channels|bits|vol|volume)) {_NUMBER}"
        r"|(-e|--encoding|--endian|--combine) [a-z][a-z-]*",
        effects="speed|tempo|pitch|rate|downsample|upsample|remix|channels|trim|pad|fade|silence|repeat|reverse"
        "|vol|gain|norm|compand|dither|highpass|lowpass|bandpass|bandreject|sinc|equalizer|bass|treble|reverb|echo",
        guards={"FILE": "--no-glob"},  # a pattern could name a playlist
    ),
    "ffmpeg": Decoder(
        usage="((OPTION)* INPUT (FILE|PIPE))+ (OPTION)* PIPE (OPTION)*",
        roles={"INPUT": "-i", "PIPE": "-|pipe:[01]?", "OPTION": "-(y|[vsd]n|nostdin|nostats|hide_banner|bitexact)"},
        pairs=rf"-f ({_FFMPEG_TYPES.replace(',', '|')})|-(af|filter:a) {_FILTER}(,{_FILTER})*"
        r"|-(v|loglevel|acodec|c:a|codec:a|sample_fmt|map) \w[\w:+]*|-f?flags(:a)? \+?bitexact"
        f"|-(ar|ac|ab|b:a|ss|t|to|threads|map_channel|map_metadata|ignore_length) {_NUMBER}",
        # FFmpeg knows a playlist by its content, whatever its name.
        guards={"INPUT": f"-nostdin -protocol_whitelist file,pipe,fd -format_whitelist {_FFMPEG_TYPES}"},
    ),
    "wav-reverberate": Decoder(
        usage="(OPTION|SOUNDS)* (FILE|PIPE) PIPE",
        roles={
            "SOUNDS": "--(impulse-response|additive-signals)=.*",
            "OPTION": r"--(duration|volume|snrs|start-times|(input-wave|rir|noise)-channel)=[\d.,e+ -]*"
            "|--((shift|normalize|multi-channel)-output|print-args)(=(true|false))?",
        },
        is_kaldi=True,
    ),
    "wav-copy": Decoder(usage="(FILE|PIPE) PIPE", is_kaldi=True),  # Kaldi's speed perturbation of archived audio
}

_EFFECT_VALUE = re.compile(rf"{_NUMBER}|-?[a-zA-Z]?|dB|amplitude|power")  # no effect is named so
_NO_LOCAL_FILE = re.compile(r"(?i)^$|^[-|]|^[a-z][\w+,-]*:|\.(m3u8?|pls)(\?|$)")  # an option, an address or a playlist
_SIGN = r"[|<]|2>\s*/dev/null(?![^\s|])"
# A word in which a shell would expand nothing but ~/. Its parts are bare, in quotes, or after a backslash.
_WORD = r"""(?!#|~(?!/)|\d[<>])(?:[^ \t\n|&;<>()$`*?'"\\]++|'[^']*'|"(?:[^"$`\\]++|\\[^$`])*"|\\.)+"""
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]++|\\.)*)"|\\(.)""")
_TOKEN = re.compile(rf"({_SIGN})|({_WORD})|([^ \t])")


class NotADecoder(Exception):
    """A command is none of the listed forms. The message says what is at fault."""


class Sounds(NamedTuple):
    """An argument of Kaldi's that names inputs: `prefix`, then files or pipelines with commas between."""

    prefix: str
    inputs: "list[str | list[Call]]"


class Call(NamedTuple):
    """One program of a pipeline."""

    program: str  # a key of DECODERS; the folder that a table gives is dropped, as it could point into the data
    arguments: list[str | Sounds]
    stdin: str | None = None  # from `< file`


def parse_pipeline(command: str) -> list[Call]:
    """The calls of `program ... | program ... |`. Raises NotADecoder."""
    calls: list[Call] = []
    words: list[str] = []
    stdin_at = None
    for sign, word, other in _TOKEN.findall(command):
        if other or "\0" in word:
            raise NotADecoder(f"only a shell can read its {other or word!r}")
        if word:
            words.append(_unquoted(word))
        elif sign == "<" and stdin_at is None:
            stdin_at = len(words)
        elif sign == "|" and len(words) > (0 if stdin_at is None else max(stdin_at, 1)):
            stdin = None if stdin_at is None else _local_file(words.pop(stdin_at))
            calls.append(_call(os.path.basename(words[0]), words[1:])._replace(stdin=stdin))
            words, stdin_at = [], None
        elif sign in "<|":
            raise NotADecoder(f"only a shell can read its {sign!r}")
    if words or not calls:
        raise NotADecoder("its last | is quoted")
    return calls


def _unquoted(word: str) -> str:
    """As shlex would give it, which is too slow for a table of millions of lines."""
    text = _QUOTED.sub(lambda part: part[1] or part[3] or re.sub(r'\\(["\\])', r"\1", part[2] or ""), word)
    return os.path.expanduser(text) if word.startswith("~") else text


def _call(program: str, words: list[str]) -> Call:
    if not (decoder := DECODERS.get(program)):
        raise NotADecoder(f"{program} is not one of the usual decoders ({', '.join(DECODERS)})")
    usage, arguments = "", list[str | Sounds]()
    while words:
        role, count = _role(decoder, words)
        usage += role
        arguments += decoder.guards.get(role, "").split()
        if role == "FILE":
            arguments.append(Sounds("", [_kaldi_input(words[0])]) if decoder.is_kaldi else _local_file(words[0]))
        elif role == "SOUNDS":
            option, _, value = words[0].partition("=")
            names = value.split(",") if option == "--additive-signals" else [value]
            arguments.append(Sounds(f"{option}=", [_kaldi_input(name) for name in names if name.strip()]))
        else:
            arguments += words[:count]
        words = words[count:]
    if not re.fullmatch(decoder.usage, usage, re.VERBOSE):
        raise NotADecoder(f"in this form, {program} may do more than read files and write to the pipe")
    return Call(program, arguments)


def _role(decoder: Decoder, words: list[str]) -> tuple[str, int]:
    """The role of the first word, and the number of words that it takes."""
    word = words[0]
    if not word.startswith("-") and decoder.effects and re.fullmatch(decoder.effects, word):
        for later in words:
            if not (_EFFECT_VALUE.fullmatch(later) or re.fullmatch(decoder.effects, later)):
                raise NotADecoder(f"{later} is not one of the usual effects")
        return "EFFECTS", len(words)
    for role, pattern in decoder.roles.items():
        if re.fullmatch(pattern, word):
            return role, 1
    if word.startswith("-") and " " not in word and re.fullmatch(decoder.pairs, " ".join(words[:2])):
        return "OPTION", 2
    return "PIPE" if word == "-" else "FILE", 1


def _kaldi_input(name: str) -> str | list[Call]:
    name = name.strip()
    return parse_pipeline(name) if name.endswith("|") else _local_file(name)


def _local_file(name: str) -> str:
    """The name, written so that no program takes it for an option, an effect or an address."""
    if _NO_LOCAL_FILE.search(name):
        raise NotADecoder(f"{name!r} is neither a usual option nor a local audio file")
    return os.path.join(".", name)
