"""The orders in which a scan walks an image."""

import torch
from torch import Tensor


def scan_routes(height: int, width: int, count: int, device: torch.device | str = 'cpu') -> Tensor:
    """Return the row-major pixel index of each step of each route, as (count, height * width).

    One route goes by rows. Two go by rows, forwards and backwards. Four are VMamba's: by rows, by
    columns, and the reverse of each.
    """
    if count not in (1, 2, 4):
        raise ValueError(f'A scan takes 1, 2 or 4 directions, not {count}.')
    pixels = torch.arange(height * width, device=device)
    if count == 1:
        return pixels[None]
    forwards = torch.stack([pixels, pixels.view(height, width).T.flatten()]) if count == 4 else pixels[None]
    return torch.cat([forwards, forwards.flip(1)])
