"""How far an estimate of a change's effect may be off. Each function gives half an interval."""

import numpy as np
from scipy.special import stdtrit

# Several measures are tested for each change. At this level, under one change in twenty that did
# nothing shows an effect in any of them.
LEVEL = 0.99
# Nodes up to this far apart in the order of their names may share a chassis, or their jobs.
_NEIGHBOURS = 16


def half_width(variance: float, freedom: float) -> float:
    """Return half of the interval for a variance with some degrees of freedom, or else NaN."""
    return float(stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance)) if freedom >= 1 else np.nan


def between_nodes(moved: np.ndarray, shares: np.ndarray, is_changed: np.ndarray) -> float:
    """Judge by how the nodes' movements differ. Neighbours move alike, and so count for less.

    The nodes are in order, and the estimate is the sum of `moved` times `shares`.
    """
    sides = [side for side in (is_changed, ~is_changed) if side.any()]
    if (freedom := len(moved) - len(sides)) < 1:
        return np.nan
    rest = moved.copy()
    for side in sides:
        rest[side] -= moved[side].mean()
    variance = rest @ rest / freedom * (shares @ shares)
    # The changed nodes may differ more than the others do.
    if (count := is_changed.sum()) > 1:
        own = (rest**2)[is_changed].sum() / (count - 1) * (shares**2)[is_changed].sum()
        variance = max(variance, own + rest @ rest / freedom * (shares**2)[~is_changed].sum())
    for gap in range(1, min(_NEIGHBOURS, len(moved) // 2) + 1):
        alike = rest[gap:] @ rest[:-gap] / (len(moved) - gap)
        variance += 2 * max(alike, 0) * max(shares[gap:] @ shares[:-gap], 0)
    # Real nodes move far more often than a normal distribution says, which few cannot average out.
    return half_width(variance, min(freedom, 2 + 2 * count))


def between_days(before: np.ndarray, after: np.ndarray) -> float:
    """Judge by how the days on each side differ. The weather makes neighbouring days alike."""
    if not (len(before) and len(after)) or (freedom := len(before) + len(after) - 2) < 1:
        return np.nan
    rest = np.concatenate([before - before.mean(), after - after.mean()])
    # So few days hide how alike they are, so that is taken to be at least this much.
    alike = np.clip(rest[1:] @ rest[:-1] / max(rest @ rest, 1e-12), 0.4, 0.8)
    variance = rest @ rest / freedom * (1 / len(before) + 1 / len(after))
    return half_width(variance * (1 + alike) / (1 - alike), freedom)
