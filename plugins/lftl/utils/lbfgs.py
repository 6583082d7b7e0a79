"""L-BFGS for a convex loss.

SciPy's makes a head's fit several times as slow: it works in float64, and the threads of its own
BLAS compete with numpy's.
"""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from lftl.utils.arrays import Floats

_MEMORY, _MOST_HALVINGS = 5, 20
_SUFFICIENT_DECREASE = 1e-4  # Armijo's condition
_TOLERANCE = 1e-6  # a smaller share of the loss is lost in float32's rounding
_Pair = tuple[Floats, Floats, float]  # a step, the gradient's change, and their product


def minimise(loss: Callable[[Floats], tuple[float, Floats]], start: Floats, steps: int) -> Floats:
    """`loss` gives its value and its gradient at a point."""
    point, (value, gradient), pairs = start, loss(start), deque[_Pair](maxlen=_MEMORY)
    for _ in range(steps):
        step = -_times_inverse_hessian(gradient, pairs)
        for _ in range(_MOST_HALVINGS):
            promised = -float(np.vdot(gradient, step))
            if not promised > _TOLERANCE * abs(value):
                return point
            next_value, next_gradient = loss(point + step)
            if value - next_value >= _SUFFICIENT_DECREASE * promised:
                break
            step /= 2
        else:
            return point
        change = next_gradient - gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            pairs.append((step, change, curvature))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _times_inverse_hessian(gradient: Floats, pairs: Sequence[_Pair]) -> Floats:
    """Nocedal's two-loop recursion."""
    result, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(float(np.vdot(step, result)) / curvature)
        result -= shares[-1] * change
    if pairs:
        _, change, curvature = pairs[-1]
        result *= curvature / float(np.vdot(change, change))
    for step, change, curvature in pairs:
        result += (shares.pop() - float(np.vdot(change, result)) / curvature) * step
    return result
