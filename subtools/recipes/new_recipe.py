"""Copying a bundled recipe into a folder of the user's, and recognising such a copy."""

import shlex
import sys
from pathlib import Path

from subtools.files.atomic import new_directory, write_text
from subtools.system.installation import bundled

_PATH_SH = """\
# shellcheck shell=bash
# `. ./path.sh` puts the tools on PATH: those of the active environment, or else of the one that made this recipe.
command -v subtools >/dev/null || export PATH={folder}:$PATH
command -v subtools >/dev/null || {{ echo "path.sh: activate an environment that has subtools" >&2 && false; }}
"""


def recipe_names() -> list[str]:
    return sorted(path.parent.name for path in bundled("egs").glob("*/run.sh"))


def copy_recipe(name: str, folder: Path) -> None:
    """Make a folder that runs the recipe `name` wherever subtools is installed."""
    files = _programs(name) | {".gitignore": "/data/\n/exp/\n/downloads/\n"}
    for path in [*bundled("conf").glob("*.conf"), *_files_in(bundled("egs") / name / "conf")]:
        files[f"conf/{path.name}"] = path.read_text()
    with new_directory(folder) as target:
        for file, text in files.items():
            write_text(target / file, text)
        (target / "run.sh").chmod(0o755)


def is_unedited_copy(folder: Path) -> bool:
    """Whether all that the folder's run.sh would run is what `copy_recipe` writes."""
    folder = folder.resolve()
    # A further file in local/ could be imported in place of a library.
    present = {f"local/{path.name}" for path in folder.glob("local/*")}
    return any(
        present <= programs.keys() and all(_holds(folder / file, text) for file, text in programs.items())
        for programs in map(_programs, recipe_names())
    )


def _holds(file: Path, text: str) -> bool:
    # Through a link, `utils/../path.sh` would be another file.
    return file.is_file() and file.resolve() == file and file.read_bytes() == text.encode()


def _programs(name: str) -> dict[str, str]:
    """By its path in a copy, the text of each file of a recipe that is run."""
    recipe = bundled("egs") / name
    files = {str(path.relative_to(recipe)): path for path in [*recipe.glob("*.sh"), *_files_in(recipe / "local")]}
    helpers = ["options.sh", "recipe.sh"]
    if "speaker.sh" in (recipe / "run.sh").read_text():
        helpers.append("speaker.sh")
    files |= {f"utils/{helper}": bundled("utils") / helper for helper in helpers}
    texts = {file: path.read_text().replace("/../../utils/", "/utils/") for file, path in files.items()}
    return texts | {"path.sh": _PATH_SH.format(folder=shlex.quote(str(_command_folder())))}


def _files_in(folder: Path) -> list[Path]:
    """Leaves out folders, such as the __pycache__ that pip makes."""
    return [path for path in folder.glob("*") if path.is_file()]


def _command_folder() -> Path:
    """The folder of the `subtools` command. With `pip install --user`, it is not that of Python."""
    command = Path(sys.argv[0]).absolute()
    return command.parent if command.name == "subtools" else Path(sys.executable).parent
