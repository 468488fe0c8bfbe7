"""CLIP embeddings of class names, held as a constant so that the text encoder is no part of any model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

TEXT_DIM = 512
SHIPPED = Path(__file__).with_name('clip_text.npz')
_WORDING = {
    'aeroplane': 'airplane',
    'diningtable': 'dining table',
    'motorbike': 'motorcycle',
    'pottedplant': 'potted plant',
    'tvmonitor': 'tv monitor',
}
_known: dict[str, Tensor] = {}


def wording(name: str, template: str = '{}') -> str:
    """The text that stands for a class."""
    return template.replace('{}', _WORDING.get(name, name.replace('_', ' ')))


def embed(texts: Sequence[str]) -> Tensor:
    """Unit embeddings, (len(texts), 512). Those of the benchmarks' classes ship with the package."""
    if not _known:
        with np.load(SHIPPED) as shipped:
            _known.update(zip(shipped['texts'].tolist(), torch.from_numpy(shipped['vectors']), strict=True))
    if unknown := sorted(set(texts) - set(_known)):
        _known.update(zip(unknown, run_clip(unknown), strict=True))
    return torch.stack([_known[text] for text in texts])


@torch.no_grad()
def run_clip(texts: Sequence[str]) -> Tensor:
    """Run YOLO-World's text encoder, OpenAI's CLIP ViT-B/32. Its first use downloads 605 MB."""
    import open_clip

    name = 'ViT-B-32-quickgelu'
    # Building the model draws random numbers, which must not shift those of the run.
    with torch.random.fork_rng(devices=[]), torch.autocast('cpu', enabled=False):
        model = open_clip.create_model(name, pretrained='openai').eval()
        tokens = open_clip.get_tokenizer(name)(list(texts))
        return torch.cat([model.encode_text(batch, normalize=True) for batch in tokens.split(64)])


class TextEmbeddings(nn.Module):
    """Returns the (classes, 512) embeddings of ``template`` filled with each class.

    They come from the checkpoint if it has them, and otherwise from ``embed`` on first use.

    Args:
        centre: Subtract the mean embedding. CLIP's lie close together, which slows a head that starts untrained.
    """

    vectors: Tensor

    def __init__(self, classes: Sequence[str], template: str = '{}', centre: bool = False) -> None:
        super().__init__()
        if '{}' not in template:
            raise ValueError(f'The template {template!r} has no {{}} for the class name.')
        self.texts = [wording(name, template) for name in classes]
        self.centre = centre
        self.filled = False
        self.register_buffer('vectors', torch.zeros(len(classes), TEXT_DIM))

    def fill(self, vectors: Tensor | None = None) -> None:
        """Set the embeddings, by default to CLIP's."""
        vectors = embed(self.texts) if vectors is None else vectors
        if self.centre and len(set(self.texts)) > 1:
            vectors = vectors - vectors.mean(0)
        self.vectors.data.copy_(F.normalize(vectors, dim=1))
        self.filled = True

    def forward(self) -> Tensor:
        if not self.filled:
            self.fill()
        return self.vectors

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        stored = state_dict.setdefault(f'{prefix}vectors', self.vectors)
        self.filled = bool(stored.any())
        super()._load_from_state_dict(state_dict, prefix, *args)
