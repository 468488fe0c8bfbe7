"""The classification demo's data: handwritten digits in four styles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from .digit_art import NAMES, add_fog, digits, draw, picture_folder, save
from .domain_folders import DomainFolders

SIZE = 32
_STYLES: dict[str, Callable[[np.ndarray, np.random.RandomState], np.ndarray]] = {
    'clear': lambda scene, rng: scene,
    'fog': add_fog,
    'night': lambda scene, rng: 0.4 * scene + rng.normal(0, 0.04, scene.shape),
    'stripes': lambda scene, rng: scene + 0.15 * np.sin(np.arange(SIZE) * rng.uniform(0.8, 2))[:, None, None],
}


@DATASETS.register_module()
class DigitDomains(DomainFolders):
    """Draws its tree into the cache folder. No digit appears in two domains."""

    def __init__(self, **options: Any) -> None:
        super().__init__(root='', **options)

    def find_root(self) -> Path:
        root = picture_folder() / 'domains'
        for index, label in enumerate(digits()[1]):
            rng = np.random.RandomState(index)
            style = list(_STYLES)[rng.randint(len(_STYLES))]
            if not (path := root / style / NAMES[label] / f'{index:04}.png').exists():
                save(path, _STYLES[style](draw(SIZE, [(index, 6, 3, 20, 26)], rng), rng))
        return root
