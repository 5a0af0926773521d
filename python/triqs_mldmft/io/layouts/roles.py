"""What an archive entry is, and the parts of entry names that all layouts share."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from ..archives import Entry

Quantity = Literal["sigma", "green", "weiss", "solver"]

#: The name of a continued function, by its kind.
OUTPUT_NAMES = {"self_energy": "Sigma_w", "green": "G_w"}
#: The iteration of an entry that each iteration overwrites.
CURRENT = math.inf

#: In order of preference for G: the measurement comes before what was derived from it.
IMAGINARY_AXES = ("time", "Legendre", "Matsubara")
_AXIS_SUFFIX = r"(?:_?(?:iwn?|freq|tau|time|l|w)(?![a-z]))?"
_STEMS: dict[Quantity, re.Pattern[str]] = {
    "sigma": re.compile(r"(?i)(?:sigma|self.?energy|^s(?=_iw|_w\b|-\d))(?:_?imp(?![-_=]?\d|u))?"),
    "weiss": re.compile(r"(?i)^g_?0(?:_?(?:imp(?![-_=]?\d|u)|loc))?"),
    "green": re.compile(r"(?i)^g(?:_?imp(?![-_=]?\d|u)|(?![a-z])|(?=(?:iw|tau|l)(?![a-z])))"),
}


@dataclass(frozen=True)
class Role:
    """The meaning of an entry.

    Attributes
    ----------
    quantity : "sigma", "green", "weiss" or "solver"
    run : str
        A label that the entries of one calculation share.
    iteration : int or `CURRENT`
    impurity : int
    is_auxiliary : bool
        Whether it is read only when `key=` names it.
    member_keys : dict
        The keys of what else the archive may have for this entry. Their names are those of
        CTHYB's members, and ``constant`` for a Hartree term that is stored apart from Sigma.
    """

    quantity: Quantity
    run: str
    iteration: float = CURRENT
    impurity: int = 0
    is_auxiliary: bool = False
    member_keys: dict[str, str] = field(default_factory=dict)

    @property
    def position(self) -> tuple[str, float, int]:
        """What related entries have in common."""
        return self.run, self.iteration, self.impurity


def parse_name(name: str, entry: Entry) -> tuple[Quantity, str] | None:
    """Return the quantity of an entry called `name`, and the name without quantity and axis.

    "Sigma_iw-3" gives ("sigma", "-3"), and "G_tau" gives ("green", ""). It returns None for an
    entry that a continuation cannot use.
    """
    if entry.is_solver:
        return "solver", name
    for quantity, stem in _STEMS.items():
        match = stem.search(name)
        if match and entry.axis in (IMAGINARY_AXES if quantity == "green" else ("Matsubara",)):
            suffix = re.sub(f"(?i)^{_AXIS_SUFFIX}", "", name[match.end() :])
            return quantity, name[: match.start()] + suffix
    return None


def is_self_energy_name(name: str) -> bool:
    """Return whether `name` is one that scripts give to a self-energy."""
    return bool(_STEMS["sigma"].search(name))


def split_key(key: str) -> tuple[str, str, int | None]:
    """Return the group (with its trailing slash), the name, and the index if `key` is in a list."""
    match = re.fullmatch(r"(.*/|)([^/]+)/(\d+)", key)
    if match:
        return match[1], match[2], int(match[3])
    group, separator, name = key.rpartition("/")
    return group + separator, name, None
