"""The best that could have been done, knowing everything in advance."""

from scream.analysis.hindsight.decisions import best_fixed, best_piecewise, best_within_path
from scream.analysis.hindsight.policies import BestPolicy, best_policy, clairvoyant

__all__ = ["BestPolicy", "best_fixed", "best_piecewise", "best_policy", "best_within_path", "clairvoyant"]
