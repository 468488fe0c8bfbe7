"""NumPy 2 refuses ``adjust_hue``'s cast of a negative number to uint8, which breaks ``ColorJitter``."""

import functools
from typing import Any

import numpy as np


def repair(photometric: Any) -> None:
    adjust_hue = photometric.adjust_hue

    @functools.wraps(adjust_hue)
    def with_numpy_factor(img: np.ndarray, hue_factor: float, *args: Any, **kwargs: Any) -> np.ndarray:
        return adjust_hue(img, np.float64(hue_factor), *args, **kwargs)

    try:
        adjust_hue(np.zeros((1, 1, 3), np.uint8), -0.25, 'cv2')
    except OverflowError:
        photometric.adjust_hue = with_numpy_factor
