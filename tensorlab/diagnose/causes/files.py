"""Files that data or weights cannot be read from. The disk says more than the message, and is only looked at."""

import ast
import os
import re
from itertools import islice
from pathlib import Path

from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.causes.wording import Reading
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stages import step_name
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed

_MOST_ENTRIES = 100_000
_AGAIN = "download or save it again."
# By a file's first bytes: what it is, and what to do.
_FORMATS = {
    rb"$": ("empty", _AGAIN),
    rb"version https://git-lfs": (
        "a Git LFS pointer, a few lines that stand in for the weights",
        "run `git lfs pull`.",
    ),
    rb"(?i)\s*<(!doctype html|html)": (
        "a web page",
        "download it from a link to the file itself, and not to its page.",
    ),
    rb"\x93NUMPY": ("one of NumPy's", "read it with `np.load`, and convert its arrays with `torch.from_numpy`."),
    rb"(?s).{4}\0{4}\{": ("in the safetensors format", "read it with `safetensors.torch.load_file`."),
    rb"\x89HDF": ("in the HDF5 format, as Keras saves", "read it with the library that saved it."),
    rb"\x89PNG|\xff\xd8\xff|RIFF": ("a picture or a sound", "give the path of the file that `torch.save` wrote."),
    rb"\x1f\x8b": ("compressed with gzip", "unpack it first."),
}


def not_there(scene: Scene) -> Finding | None:
    given, for_weights = getattr(scene.error, "filename", None), scene.passed_through("torch.serialization")
    if not isinstance(given, str | Path) or not (for_weights or is_beside_tensors(scene)):
        return None
    if Path(given).exists() or scene.passed_through("subprocess"):
        return None  # it has been made since, or is a program
    why, fix = _no_path(scene, str(given)) or _where_the_path_ends(scene, Path(given))
    family = "checkpoint" if for_weights else "data-loading"
    return Finding(family, "training", f"There is no file or folder at `{given}`.", (why,), fix)


def _no_path(scene: Scene, given: str) -> Reading | None:
    if given.startswith("~"):
        return "Only a shell reads `~` as your home folder.", "pass the path through `os.path.expanduser`."
    if re.match(r"\w\w+:/", given):
        return "That is an address, and this step reads from the disk.", "download the file first."
    if Path(given).is_symlink():
        return "It is a link to something that is not there.", "point the link, or this path, at a file that is."
    for link in scene.chain(scene.arg(0)):
        if link.picks and step_name(link.node) == "listdir":
            return f"{link} gives bare names.", "join each to its folder, with `os.path.join`."
        is_a_letter = len(given) == 1 and isinstance(link.node, ast.Subscript)
        if is_a_letter and type((whole := link.at(link.node.value)).value) is str:
            return f"{whole} is one text, so {link} is one character.", "put the path in a list, or drop the index."
    return None


def _where_the_path_ends(scene: Scene, path: Path) -> Reading:
    folder = next(one for one in path.parents if one.is_dir())
    missing = path.relative_to(folder).parts[0]
    if _is_writing(scene):
        return (
            f"The folder `{folder / missing}` has not been made.",
            "make it first, with `os.makedirs`, or mend the path.",
        )
    if folder == Path():
        why = "A relative path starts from the working directory, which in a notebook is the notebook's own folder."
        return why, "check the path against `os.getcwd()`, and that the file was saved or downloaded."
    if folder == folder.parent:
        return f"This machine has no `{folder / missing}`.", "set this path to where your own files are."
    with os.scandir(folder) as entries:
        names = sorted(one.name for one in islice(entries, _MOST_ENTRIES))
    stem = Path(missing).stem.lower()
    namesakes = [name for name in names if Path(name).stem.lower() == stem]
    shown = [f"`{name}`" for name in namesakes or names[:5]]
    holds = f"It holds {listed(shown) or 'nothing'}{', among others' * (len(shown) < len(names))}."
    why = f"The path is right as far as `{folder}`, which has no `{missing}`. {holds}"
    if not names and scene.passed_through("torch.serialization"):
        return why, "if training should have saved it, see that the line which saves has run. Otherwise mend the path."
    return why, "mend the path or the setting that it is made from, or make what is missing there."


def _is_writing(scene: Scene) -> bool:
    mode = scene.arg(1, "mode").value if scene.name == "open" else ""
    return bool(re.search("save|mkdir|write|^to_", scene.name) or (type(mode) is str and set(mode) & set("wax")))


def not_a_sample(scene: Scene) -> Finding | None:
    """A folder's listing takes in more than the data."""
    path = Path(getattr(scene.error, "filename", None) or scene.find("'(.*)'")[0])
    if not is_beside_tensors(scene) or _is_writing(scene):
        return None
    if isinstance(scene.error, NotADirectoryError):
        path = next(one for one in (path, *path.parents) if one.exists())
        what, fix = (
            "a file, and this step takes it for a folder",
            "keep only folders, with `is_dir()`, or mend the path.",
        )
    elif path.is_dir():
        what, fix = (
            "a folder, and this step reads a file",
            "read the files in it, or keep only files, with `is_file()`.",
        )
    else:
        what, fix = "no picture that PIL can read", "leave out what is no picture, and replace one that is damaged."
    why = ""
    if path.name.startswith("."):
        why = "Listing a folder gives its hidden entries too, such as Jupyter and macOS leave there."
        fix = "skip the names with a leading dot, or pick the files by their suffix."
    return Finding("data-loading", "training", f"`{path}` is {what}.", (why,), fix)


def not_a_checkpoint(scene: Scene) -> Finding | None:
    given = scene.local("load", "f", module="torch.serialization")
    if not isinstance(given, str | Path) or not Path(given).is_file():
        return None
    with Path(given).open("rb") as file:
        start = file.read(64)
    for pattern, (what, fix) in _FORMATS.items():
        if re.match(pattern, start):
            return Finding(
                "checkpoint", "training", f"`torch.load` cannot read `{given}`: the file is {what}.", (), fix
            )
    return None


CAUSES = (
    (r"^\[Errno 2\]", not_there),
    (r"^\[Errno 2[01]\]|^cannot identify image file '", not_a_sample),
    (
        r"invalid load key|Unsupported operand \d+|Invalid magic number|^Ran out of input|^pop from empty list|^$"
        r"|not in the zipfile format",
        not_a_checkpoint,
    ),
)
