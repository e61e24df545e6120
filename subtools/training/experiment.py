"""What the experiments of all tasks share, and how one is read from YAML files and `--set`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from subtools.corpora.leakage import Overlap
from subtools.egs.record import read_record
from subtools.egs.settings import BatchSettings
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.kaldi.options import find_conf
from subtools.kaldi.skips import MAX_BAD
from subtools.settings import (
    Settings,
    flattened,
    merged,
    one_or_more,
    option,
    parse_overrides,
    read_yaml,
    recorded,
    under,
    validated,
)
from subtools.training.settings import (
    CHOSEN_AT_START,
    FinderSettings,
    OptimizerSettings,
    SchedulerSettings,
    StartSettings,
    TrainSettings,
)


class BaseExperiment(Settings):
    """The settings that every task has. A task's `Experiment` adds its own sections; `load` reads one."""

    # The sections that shape a trained model, and (section, name) of the settings that are paths or option files.
    TRAINING: ClassVar[tuple[str, ...]] = ("seed", "loader", "model", "optimizer", "scheduler", "train", "transfer")
    PATHS: ClassVar[tuple[tuple[str, str], ...]] = (("transfer", "exist_model"),)
    CONF_FILES: ClassVar[tuple[tuple[str, str], ...]] = ()

    # Sections and settings whose whole numbers are all sizes. One above `MAX_SIZE` is a slip, and would run for ever.
    SIZES: ClassVar[tuple[str, ...]] = (
        *("synthetic", "scenes", "features", "faces"),
        *("text.length", "loader.batch_size", "score.bootstrap"),
    )
    MAX_SIZE: ClassVar[int] = 10**6

    task: str = option("speaker", "The kind of recipe that the experiment is for.")
    seed: int = option(1024, "The seed of all random choices.", ge=0, lt=2**63)
    max_bad: float = option(
        MAX_BAD, "The share of utterances or examples that may be unreadable before a stage fails.", ge=0, le=1
    )
    allow_overlap: Overlap = option(
        "none", "What test and training data may share: speakers for a closed set, or all with a warning."
    )
    loader: BatchSettings = BatchSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    train: TrainSettings = TrainSettings()
    transfer: StartSettings = StartSettings()
    lr_finder: FinderSettings = FinderSettings()

    def __post_init__(self) -> None:
        for name, value in self._whole_numbers().items():
            if value > self.MAX_SIZE and under(name, self.SIZES):
                raise ValueError(f"{name} is {value:,}, more than the limit of {self.MAX_SIZE:,}")

    def _whole_numbers(self) -> dict[str, int]:
        """The settings that are whole numbers, by name. A list counts as its largest."""
        numbers = {}
        for name, value in flattened(recorded(self)).items():
            if found := [item for item in (value if isinstance(value, list | tuple) else [value]) if type(item) is int]:
                numbers[name] = max(found)
        return numbers

    def outsized(self, sections: Sequence[str]) -> list[str]:
        """As `name=value`, the three whole numbers in `sections` that are the most times their default, if above it."""
        usual, numbers = type(self)()._whole_numbers(), self._whole_numbers()
        # A setting with no number for a default counts as large from a thousand on.
        times = {name: value / (usual.get(name) or 1000) for name, value in numbers.items() if under(name, sections)}
        return [f"{name}={numbers[name]}" for name in sorted(times, key=times.__getitem__)[:-4:-1] if times[name] > 1]

    @classmethod
    def load(cls, path: str | Path | None, overrides: Sequence[str] = ()) -> Self:
        return validated(cls, *cls.read_tree(path, overrides))

    @classmethod
    def read_tree(cls, path: str | Path | None, overrides: Sequence[str]) -> tuple[dict[str, Any], str]:
        """The settings as they are given, and a name for their source."""
        tree = cls._read(find_conf(path), ()) if path else {}
        tree = merged(tree, cls._with_absolute_paths(parse_overrides(cls, overrides), Path()))
        sources = [str(path)] if path else []
        if overrides:
            sources.append("--set")
        return tree, " with ".join(sources)

    def training_settings(self) -> dict[str, Any]:
        """The record of the sections that shape a trained model."""
        return {name: value for name, value in recorded(self).items() if name in self.TRAINING}

    def stage_settings(self) -> dict[str, Any]:
        """By dotted name, the settings as stages record them. What a run chooses by its machine makes none stale."""
        earlier = {f"train.{name}": old for name, old in CHOSEN_AT_START.items() if getattr(self.train, name) is None}
        return flattened(recorded(self)) | earlier

    def used_with(self, sections: Sequence[str]) -> Sequence[str]:
        """All the settings that a stage depends on, if its recipe names `sections`."""
        return sections

    def training_inputs(self) -> dict[str, list[Path]]:
        """By setting, the files and folders that it names, which count among the inputs of a stage that uses it."""
        values = flattened(recorded(self))
        names = [name for name in map(".".join, self.PATHS) if name in values]  # a later one is no input until given
        paths = {name: [Path(path) for path in one_or_more(values[name] or ())] for name in names}
        base = [path / "final.params" if path.is_dir() else path for path in paths["transfer.exist_model"]]
        return paths | {"transfer.exist_model": base}

    def loads_audio(self, egs: Path) -> bool:
        """Whether the examples in `egs` are decoded as they are loaded, so that the loader will have workers."""
        return bool(read_record(egs, self.task).get("from_audio", False))

    def derived(self) -> dict[str, list[str]]:
        """What a recipe loops over, for `show-config --get`."""
        return {}

    @classmethod
    def _read(cls, path: Path, above: tuple[Path, ...]) -> dict[str, Any]:
        """A file's settings, on top of those of the file that it names as `base`."""
        if path.resolve() in above:
            raise SubtoolsError(f"{path} is its own base")
        tree, base = read_yaml(path), {}
        if "base" in tree:
            base = cls._read(find_conf(str(tree.pop("base")), path.parent), (*above, path.resolve()))
        return merged(base, cls._with_absolute_paths(tree, path.parent))

    @classmethod
    def resolve_model(cls, name: str, folder: Path) -> str:
        """The path of the model that `transfer.exist_model` names, in a file that lies in `folder`.

        A task that also takes models by name overrides this, and returns the directory that it keeps the model in.
        """
        return _absolute_path(name, folder)

    @classmethod
    def _with_absolute_paths(cls, tree: dict[str, Any], folder: Path) -> dict[str, Any]:
        def resolved(value: object, setting: tuple[str, str]) -> object:
            if isinstance(value, list):
                return [resolved(item, setting) for item in value]
            if not isinstance(value, str) or not value:
                return value
            if setting == ("transfer", "exist_model"):
                return cls.resolve_model(value, folder)
            if setting in cls.CONF_FILES:
                return str(absolute(find_conf(Path(value).expanduser(), folder)))
            return _absolute_path(value, folder)

        for section, name in (*cls.CONF_FILES, *cls.PATHS):
            if isinstance(tree.get(section), dict) and name in tree[section]:
                tree[section][name] = resolved(tree[section][name], (section, name))
        return tree


def _absolute_path(name: str, folder: Path) -> str:
    """A relative path starts in `folder`, beside the file that names it, if it exists there; else where we are."""
    path = Path(name).expanduser()
    return str(absolute(folder / path if (folder / path).exists() else path))
