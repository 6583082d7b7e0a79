"""Source-free active domain adaptation: pick the images worth labelling, then adapt to them."""

from lftl.errors import LftlError
from lftl.sampling.cas import cas_scores

__all__ = ["LftlError", "cas_scores"]
