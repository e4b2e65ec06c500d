"""One input of the operation that failed."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorlab.diagnose.evidence.stand_ins import UNKNOWN, StandIn, held, is_a, is_sequence, is_tensor
from tensorlab.facts.tensors import dtype_name
from tensorlab.figures.text import shorten
from tensorlab.introspect.source import written

_MOST_ITEMS = 10_000
_MOST_READ = 2**26


@dataclass(frozen=True, eq=False)
class Operand:
    """A value under the user's name for it. `node` is where it stands in their line, if it does.

    It prints as its name, or else its `role`, and is true when it is a tensor whose shape and dtype are known.
    """

    label: str = ""
    value: Any = UNKNOWN
    node: ast.AST | None = None
    role: str = "the tensor"

    def __str__(self) -> str:
        return f"`{shorten(self.label, 60)}`" if self.label else self.role

    @property
    def caption(self) -> str:
        return self.label or self.role

    def __bool__(self) -> bool:
        return self.real or is_a(self.value, StandIn)

    @property
    def known(self) -> bool:
        return self.value is not UNKNOWN

    @property
    def real(self) -> bool:
        """Whether this is the tensor itself, with its values, strides and graph."""
        return is_tensor(self.value)

    @property
    def tensor(self) -> torch.Tensor:
        return held(self.value)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> str:
        return dtype_name(self.tensor.dtype)

    @property
    def device(self) -> str:
        return str(self.value.device)

    @property
    def readable(self) -> bool:
        """Whether its values can be looked at. After a failed check on a GPU, reading any would fail too."""
        return self.real and self.device == "cpu" and 0 < self.tensor.numel() <= _MOST_READ

    @property
    def has_fractions(self) -> bool:
        """Whether it is known to hold a number that is not whole."""
        return self.readable and self.tensor.is_floating_point() and bool(self.tensor.frac().any())

    @property
    def integer(self) -> int | None:
        return self.value if type(self.value) is int else None

    @property
    def items(self) -> list["Operand"]:
        """The members of a list or tuple, or else the operand alone."""
        if not is_sequence(self.value) and not isinstance(self.node, ast.List | ast.Tuple):
            return [self]
        members = self.value[:_MOST_ITEMS] if is_sequence(self.value) else []
        nodes = self.node.elts if isinstance(self.node, ast.List | ast.Tuple) else []
        if len(nodes) == len(members) and not any(isinstance(node, ast.Starred) for node in nodes):
            return [Operand(written(node), value, node) for node, value in zip(nodes, members, strict=True)]
        return [Operand(self.label and f"{self.label}[{place}]", value) for place, value in enumerate(members)]

    @property
    def shaped(self) -> str:
        return f"{self} has shape {self.shape}"


@dataclass(frozen=True)
class Size:
    """One of the sizes that clash: that of `x` in `dim`, or with no operand one that the step asks for."""

    length: int
    x: Operand = field(default_factory=Operand)
    dim: int = 0

    @classmethod
    def of(cls, x: Operand, dim: int) -> "Size":
        return cls(x.shape[dim], x, dim % x.ndim)

    @classmethod
    def first_unequal(cls, a: Operand, b: Operand, dims: Iterable[int], *, shift: int = 0) -> tuple["Size", ...]:
        """Return the sizes in the first of `dims` where the two differ. Those of `a` lie `shift` further on."""
        shared = (dim for dim in dims if a and b and -a.ndim <= dim + shift < a.ndim and -b.ndim <= dim < b.ndim)
        pairs = ((cls.of(a, dim + shift), cls.of(b, dim)) for dim in shared)
        return next(((one, other) for one, other in pairs if one.length != other.length), ())
