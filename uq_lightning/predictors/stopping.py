"""When an image has had enough draws. The rule reads that image's draws and nothing else.

An export copies this file, so it needs only NumPy.
"""

import numpy as np

FIRST_LOOK = 4  # fewer draws agree by chance too often


def looks(draws: int) -> list[int]:
    """The numbers of draws after which an image may stop: 4, 8, 16 and 32 of 32.

    Each divides `draws`, so that an image's draws can be repeated to that number with their mean and median unchanged.
    """
    found: list[int] = []
    for count in range(FIRST_LOOK, draws // 2 + 1):
        if draws % count == 0 and (not found or count >= 2 * found[-1]):
            found.append(count)
    return [*found, draws]


def is_settled(probs: np.ndarray, tolerance: float) -> np.ndarray:
    """Whether no class's probability has a standard error above `tolerance`, for draws `[B, n, members, C]`."""
    return probs.mean(2).var(1, ddof=1).max(1) / probs.shape[1] <= tolerance**2


def draws_taken(probs: np.ndarray, tolerance: float) -> np.ndarray:
    """The first look at which each image of `[B, S, members, C]` is settled."""
    taken = np.full(len(probs), probs.shape[1])
    for look in reversed(looks(probs.shape[1])[:-1]):
        taken[is_settled(probs[:, :look], tolerance)] = look
    return taken
