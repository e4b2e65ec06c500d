"""Sizes that look like the channels of a picture or of a sound. The shape is the only evidence, so each is an "if"."""

from tensorlab.diagnose.causes.wording import Reading

_SMALLEST_SIDE = 5
_FEWEST_SAMPLES = 500
_MOST_CHANNELS = 8


def other_channels(shape: tuple[int, ...], dim: int, expected: int) -> Reading | None:
    """Read a clash between `shape[dim]` and `expected`."""
    dim, counts = dim % len(shape) - len(shape), {shape[dim], expected}
    sides = {-3: shape[-2:], -1: shape[-3:-1]}.get(dim, ())
    if len(sides) == 2 and min(sides) >= _SMALLEST_SIDE and counts in ({3, 4}, {1, 3}, {1, 4}, {2, 3}):
        why = "A grey picture has 1 channel, a colour one 3, and transparency adds one to either."
        return why, "if these are pictures, load every one with `convert('RGB')`."
    if counts == {1, 2} and dim > -3 and len(shape) < 4 and max(shape) >= _FEWEST_SAMPLES:
        why = "Mono sound has 1 channel, and stereo 2."
        return why, "if this is stereo sound, take the `mean` of its two channels as you load it."
    return None


def in_another_order(one: tuple[int, ...], other: tuple[int, ...]) -> Reading | None:
    if one == other or sorted(one) != sorted(other):
        return None
    for first, last in ((one, other), (other, one)):
        is_a_picture = len(last) > 2 and last[-1] <= _MOST_CHANNELS and last[-1] < min(last[-3:-1])
        is_a_picture = is_a_picture and (len(last) > 3 or last[-1] in (3, 4) or last[0] == last[1])
        if is_a_picture and first == (*last[:-3], last[-1], *last[-3:-1]):
            why = "One has its channels first, as PyTorch has them, and the other last, as image libraries do."
            back, forward = (
                (*range(len(last) - 3), *(len(last) - n for n in order)) for order in ((2, 1, 3), (1, 3, 2))
            )
            fix = f"for PyTorch, `permute{forward}` the one of shape {last}. To draw it, `permute{back}` the other."
            return why, fix
    fix = (
        "see which was stored in another order, or has been reordered once too often, and `permute` or `transpose` it."
    )
    return "They have the same sizes, in another order.", fix


def as_loaded(shape: tuple[int, ...]) -> Reading | None:
    """Read a model's input as a file gives it, before it has been prepared."""
    if len(shape) in (2, 3) and 2 in shape[1:] and max(shape) >= _FEWEST_SAMPLES:
        return other_channels(shape, -1 if shape[-1] == 2 else -2, 1)
    if len(shape) == 4 and shape[-1] in (1, 3, 4) and min(shape[1:3]) >= _SMALLEST_SIDE:
        return "", "if the last dimension holds colours, move it to dimension 1 with `permute(0, 3, 1, 2)`."
    return None


def or_else(reading: Reading | None, fix: str) -> Reading:
    return (reading[0], f"{reading[1]} Otherwise {fix}") if reading else ("", fix)
