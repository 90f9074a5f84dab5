"""Keeps stored cells current across a release that rewrites a shipped part to the same effect.

An entry holds for one exact state of the code, so any further edit makes its cells stale again.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Revision(NamedTuple):
    first: str
    """The hash of the code as it was first released, which stored keys hold."""
    added: Mapping[str, Any] = {}
    """Newer options, with the values at which they change nothing."""


REVISIONS = {
    "aaf4c534ae24e283": Revision("0b1e57c62be31231"),  # conv4
    "fdb0735a3d0f23fe": Revision("28557e95b6e395bb"),  # conv4-dense
    "6a4e4b059611d672": Revision(
        "9b10fe22543064bd", {"downsample": "pool", "halving": None}
    ),  # resnet12
    "68414812c302e4ea": Revision("3b0ac973abb11b84"),  # implicit-gradient
    "aad03d137d2366da": Revision("104a05ce8eb6066e"),  # first-order
    "bb8aa79ccc77158e": Revision("b616229f6904e177"),  # gates
    "1da5a6602cb48ba5": Revision("ebb6562c0e748616"),  # learned-decay
    "7ba80f16191e2d3f": Revision("06b1b419b639c8cd"),  # learned-rates
    "7d1a90afa9e9fb99": Revision("d6502aaca58c2ba4"),  # masks
    "1ece35a7c8cd8c7f": Revision("ec3d6487b4baf638"),  # calibration
    "44148f2b68b3a0f6": Revision("169e5b2a8077217d"),  # per-step-norm
}
"""By the hash of the present code."""
