"""Prior-Free Scanning and Domain Context Interchange, as moves of context tokens within a batch."""

import torch
from torch import Tensor


def context_positions(cam: Tensor, ratio: float) -> Tensor:
    """(B, k): the positions with the lowest ``ratio`` of each (B, L) activation map, lowest first."""
    return cam.argsort(dim=1, stable=True)[:, : int(ratio * cam.shape[1])]


def choose_donors(priority: Tensor, ratio: float, domains: Tensor | None) -> Tensor:
    """(B,): a random donor for the ``ratio`` of images with the highest priority, and -1 for the rest.

    With ``domains``, a donor is from another domain, and an image for which the batch has none gets -1.
    """
    count = len(priority)
    recipients = priority.argsort(descending=True, stable=True)[: count - int((1 - ratio) * count + 1e-6)]
    if domains is None:
        chosen = torch.randperm(count, device=priority.device)[: len(recipients)]
    else:
        foreign = domains[recipients, None] != domains
        chosen = (foreign + torch.rand(foreign.shape, device=foreign.device)).argmax(1).where(foreign.any(1), -1)
    return torch.full_like(priority, -1, dtype=torch.long).index_put((recipients,), chosen)


def move_context(tokens: Tensor, context: Tensor, donors: Tensor, shuffle: bool) -> Tensor:
    """Edit the ``context`` positions of (B, L, C) tokens, and leave the object's where they are.

    An image with a donor takes the donor's context, rank for rank (DCI). Any other has its own context
    permuted if ``shuffle`` is on (PFS, DGMamba's Eq. 4).
    """
    batch, length, _ = tokens.shape
    identity = torch.arange(batch * length, device=tokens.device).view(batch, length)
    places = identity.gather(1, context)
    own = places.gather(1, torch.rand(places.shape, device=places.device).argsort(1)) if shuffle else places
    sources = identity.scatter(1, context, torch.where(donors[:, None] >= 0, places[donors], own))
    return tokens.flatten(0, 1).index_select(0, sources.flatten()).view(tokens.shape)
