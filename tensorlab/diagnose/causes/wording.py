"""Phrases that the causes share, and the two forms in which they give a reading of an error."""

import math
from collections.abc import Sequence

Reading = tuple[str, str]  # why it happened, and the fix
Advice = tuple[str, str, str | None]  # the same, and a mended line if there is one

EQUALISE = "see which of the two sizes is not what you meant, and mend the step or the setting that gives it."
COPY_ALIKE = (
    "copy only between tensors of one shape: build the destination from the size of what is copied, and see that "
    "both are for the same data. Leave out, or slice, a layer whose size has changed."
)
HOOK_A_MAP = "for a map with height and width, hook a convolutional layer, or reshape the tokens."
ROUNDED_BY_STRIDES = (
    "A stride rounds a size that it does not divide, and an unpadded convolution crops it.",
    "use inputs of a size that all the strides together divide, mend the padding, or resize or crop one.",
)
SAME_POSITIONS = (
    "give both the same positions before they are flattened: cut or pad one to the other's length, or resize a mask. "
    "A shift by one token must shorten both."
)
OTHER_BATCH = (
    "They differ only in dimension 0, which is usually the batch. The last batch is often smaller.",
    "see that both have one row for each sample of the same batch, and read its size from it, not from a fixed number.",
)


def product(sizes: Sequence[int]) -> str:
    """Write out `2 × 75 = 150`, or just the number if there is nothing to multiply."""
    total = str(math.prod(sizes))
    return f"{' × '.join(map(str, sizes))} = {total}" if len(sizes) > 1 else total
