"""Writes docs/settings.md from the typed settings: `python -m tests.settings_reference`. A test keeps it current."""

import importlib
import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

from subtools.features.cmn import CmnOptions
from subtools.features.detectors import DETECTORS
from subtools.features.extractors import EXTRACTORS
from subtools.nnet.encoders.registry import ENCODERS
from subtools.nnet.settings import ModelSettings
from subtools.settings import alternatives, default_of, recorded, setting_types
from subtools.tasks import TASKS
from subtools.training.experiment import BaseExperiment

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

Every setting, once, with its default. Write them in an experiment's YAML file, or change one for a run with
`--set train.epochs=10`. `subtools show-config --config FILE` prints the values that an experiment ends up with. A list
of one item can be given as that item. `python -m tests.settings_reference` writes this page from the code.

"""
FRONT_ENDS = """\
An extractor's options go under `features.options`, a speech detector's under `features.vad_options`, and those of CMN
under `features.cmn_options`. In an option file and on a tool's command line, `num_mel_bins` is `--num-mel-bins`.
"""
HEADER = "\n| Setting | Default | Meaning |\n|-|-|-|\n"


def shown(value):
    return value if value and isinstance(value, str) else json.dumps(recorded(value)).replace('"', "") or '""'


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in choices(part)]


def row(name, default, meaning):
    return f"| `{name}` | {'required' if default is MISSING else f'`{shown(default)}`'} | {meaning} |\n"


def rows(kind, prefix, seen):
    """The rows of a section and of those in it. `seen` names the sections that have been given already."""
    seen.setdefault(kind, prefix.rstrip("."))
    for setting in fields(kind):
        name, annotation, default = prefix + setting.name, setting_types(kind)[setting.name], default_of(setting)
        inner = alternatives(annotation)[0]
        if "help" in setting.metadata and not is_dataclass(annotation):
            meaning, named = setting.metadata["help"], [shown(choice) for choice in choices(annotation)]
            if any(choice not in meaning for choice in named):
                meaning += f" One of `{'`, `'.join(named)}`."
            yield row(name, {"cosine": {}} if name == "score.backends" else default, meaning)
        if get_origin(inner) is dict:
            name, inner = f"{name}.NAME", alternatives(get_args(inner)[1])[0]
        if inner in seen:
            yield row(name, default if isinstance(default, dict) else {}, f"The settings of `{seen[inner]}`.")
        elif is_dataclass(inner):
            yield from rows(inner, f"{name}.", seen)


def by_section(lines):
    sections = {}
    for line in lines:
        name = line.split("`")[1]
        sections.setdefault(name.partition(".")[0] if "." in name else "general", []).append(line)
    return "".join(f"\n### {name}\n{HEADER}{''.join(own)}" for name, own in sections.items())


def task_rows(task, shared, seen):
    """What a task adds to the shared settings, or changes."""
    kind = importlib.import_module(f"subtools.tasks.{task}.experiment").Experiment
    return [line for line in rows(kind, "", seen) if line not in shared]


def encoder_tables():
    text = "\n| `model.encoder` | The defaults of `model` that it changes |\n|-|-|\n"
    entries = {"`, `".join(name for name in ENCODERS if ENCODERS[name] is entry): entry for entry in ENCODERS.values()}
    for names, entry in entries.items():
        if changes := entry.constant("DEFAULTS", {}):
            text += f"| `{names}` | `{shown(changes)}` |\n"
    text += "\n| `model.encoder` | `model.encoder_params` | Default | Meaning |\n|-|-|-|-|\n"
    return text + "".join(
        f"| `{name}` {line}" for name, entry in entries.items() for line in rows(entry.params, "", {})
    )


def front_end_tables():
    kinds = {**EXTRACTORS, **DETECTORS, "cmn": CmnOptions}
    lines = {name: list(rows(kind, "", {})) for name, kind in kinds.items()}
    both = [line for line in lines["fbank"] if line in lines["mfcc"]]
    lines |= {name: [line for line in lines[name] if line not in both] for name in ("fbank", "mfcc")}
    return "".join(f"\n### {name}\n{HEADER}{''.join(own)}" for name, own in {"fbank and mfcc": both, **lines}.items())


def page():
    shared = list(rows(BaseExperiment, "", {}))
    speaker = task_rows("speaker", shared, {})
    parts = {
        "Every task": by_section(shared),
        "Speaker recognition": by_section(speaker),
        "Encoders": encoder_tables(),
        "Front ends": f"\n{FRONT_ENDS}{front_end_tables()}",
    }
    for task in (task for task in TASKS if task != "speaker"):
        seen = {ModelSettings: "model", EXTRACTORS["spectrogram"]: "spectrogram"}
        parts[f"The task {task}"] = HEADER + "".join(task_rows(task, shared, seen))
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in parts)
    return INTRODUCTION + contents + "\n" + "".join(f"\n## {title}\n{text}" for title, text in parts.items())


if __name__ == "__main__":
    PAGE.write_text(page())
