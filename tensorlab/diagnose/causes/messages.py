"""The causes in `messages.toml` and `neighbours.toml`, which need nothing but the message."""

import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tensorlab.diagnose.causes.origins import is_beside_tensors
from tensorlab.diagnose.causes.whence import settings_in, spelt
from tensorlab.diagnose.evidence.scene import Scene
from tensorlab.diagnose.evidence.stand_ins import is_sequence
from tensorlab.diagnose.explanation import Finding
from tensorlab.figures.text import listed

_WITH_SHAPES = ("layer-input", "index-out-of-range", "data-loading", "dim-out-of-range", "reshape-size")


def _told(family: str, entry: dict[str, str], scene: Scene) -> Finding:
    headline, fix = (entry[part].format(*scene.find(entry["pattern"])) for part in ("headline", "fix"))
    arrays = [f"{x} has shape {x.value.shape}" for x in scene.operands if type(x.value) is np.ndarray and x.node]
    known = [x.shaped for x in scene.operands if x] + arrays if family in _WITH_SHAPES else []
    shapes = listed(list(dict.fromkeys(known)), most=4)
    facts = shapes and f"{shapes}."
    if entry.get("names_settings"):
        given = (link for x in scene.args if not is_sequence(x.value) for link in scene.chain(x)[:1])
        settings = [one for link in given for one in settings_in(link)]
        facts += f" Its numbers come from {spelt(settings)}." if settings else ""
    return Finding(family, entry["lesson"], headline, (entry["cause"], facts), fix)


def _told_beside_tensors(family: str, entry: dict[str, str], scene: Scene) -> Finding | None:
    return _told(family, entry, scene) if is_beside_tensors(scene) else None


def _read(name: str, tell: Callable[..., Finding | None]) -> tuple[tuple[str, Callable[[Scene], Finding | None]], ...]:
    table = tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    return tuple((one["pattern"], partial(tell, family, one)) for family, entries in table.items() for one in entries)


CAUSES = _read("messages.toml", _told)
NEIGHBOURS = _read("neighbours.toml", _told_beside_tensors)
