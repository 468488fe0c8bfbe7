"""Semantic-aware Patch Refining around the loss of any mmpretrain image classifier."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from .context import choose_donors, context_positions, move_context
from .grad_cam import grad_cam
from .tokens import Tokens, feature_tokens, patch_tokens

Loss = Callable[[Tensor, Sequence[DataSample]], dict[str, Any]]


@dataclass
class PatchRefiner:
    """Averages a model's loss on a batch with its loss on the same batch with the context edited.

    The pass over the clean batch doubles as the Grad-CAM probe.

    Attributes:
        layer: The module whose output is edited, such as 'backbone.patch_embed'. None edits the input pixels.
        cam_layer: The module whose output Grad-CAM explains. By default it is the backbone's last map, or,
            for a transformer that returns only its class token, the tokens that enter its last layer.
        pfs, dci: Turn each part on or off.
        context_ratio: The fraction of each image that counts as context.
        dci_ratio: The fraction of the batch that takes a donor's context.
        recipients: 'confident' (the paper) or 'unconfident' (the released code).
        donors: 'other_domain' (the paper) or 'any' (the released code).
        explain: The class that Grad-CAM explains: the 'prediction', or the 'label' (the released code).
            A model can learn to read the label from which patches were moved.
        patch_size: The side of a patch, when input pixels are edited.
    """

    layer: str | None = None
    cam_layer: str | None = None
    pfs: bool = True
    dci: bool = True
    context_ratio: float = 0.25
    dci_ratio: float = 0.2
    recipients: str = 'confident'
    donors: str = 'other_domain'
    patch_size: int = 16
    explain: str = 'prediction'

    def __post_init__(self) -> None:
        for name, choices in (
            ('recipients', ('confident', 'unconfident')),
            ('donors', ('other_domain', 'any')),
            ('explain', ('prediction', 'label')),
        ):
            if getattr(self, name) not in choices:
                raise ValueError(f'{name} must be {choices[0]!r} or {choices[1]!r}, not {getattr(self, name)!r}.')
        if not (0 <= self.context_ratio <= 1 and 0 <= self.dci_ratio <= 1):
            raise ValueError(
                f'context_ratio and dci_ratio must be from 0 to 1, not {self.context_ratio} and {self.dci_ratio}.'
            )
        if not (self.pfs or self.dci):
            raise ValueError('pfs and dci are both off. To train without patch refining, remove the hook.')

    def check(self, model: nn.Module, samples: Sequence[DataSample]) -> None:
        """Raise if this model or data cannot be refined."""
        modules = dict(model.named_modules())
        for name in (self.layer, self.cam_layer):
            if name is not None and name not in modules:
                shallow = ', '.join(
                    each for each in modules if each.count('.') in (1, 2) and each.startswith('backbone.')
                )
                raise ValueError(f'The model has no layer {name!r}. It has, for instance: {shallow}.')
        if self.dci and self.donors != 'any' and any(sample.get('domain') is None for sample in samples):
            raise ValueError(
                "DCI needs other domains, but the samples have no `domain`. Use DomainFolders, or donors='any'."
            )

    def loss(self, model: nn.Module, plain_loss: Loss, images: Tensor, samples: Sequence[DataSample]) -> dict[str, Any]:
        size, labels = images.shape[2:], torch.cat([sample.gt_label for sample in samples])
        with _non_reentrant_checkpoints():
            with self.tapped(model) as taps:
                clean = plain_loss(images, samples)
            explained = labels if self.explain == 'label' else taps['logits'].argmax(1)
            with _buffers_kept(model):
                cam = grad_cam(self.activation(taps), taps['logits'], explained, size)
            donors = self._donors(taps['logits'].detach().float(), labels, samples)

            def refine(tokens: Tokens) -> Any:
                resized = F.interpolate(cam[:, None], tuple(tokens.grid), mode='bilinear')
                context = context_positions(resized.flatten(1), self.context_ratio)
                return tokens.restore(move_context(tokens.values, context, donors, self.pfs))

            if self.layer is None:
                refined = plain_loss(refine(patch_tokens(images, self.patch_size)), samples)
            else:
                with model.get_submodule(self.layer).register_forward_hook(
                    lambda _, __, x: refine(feature_tokens(x, size))
                ):
                    refined = plain_loss(images, samples)
        return {name: (value + refined[name]) / 2 if 'loss' in name else value for name, value in clean.items()}

    def _donors(self, logits: Tensor, labels: Tensor, samples: Sequence[DataSample]) -> Tensor:
        doubt = F.cross_entropy(logits, labels, reduction='none')
        foreign = self.dci and self.donors == 'other_domain'
        domains = labels.new_tensor([sample.domain for sample in samples]) if foreign else None
        return choose_donors(-doubt if self.recipients == 'confident' else doubt, self.dci_ratio * self.dci, domains)

    @contextlib.contextmanager
    def tapped(self, model: Any) -> Iterator[dict[str, Tensor]]:
        """Collect the logits, and the candidates for Grad-CAM's activation."""
        taps: dict[str, Tensor] = {}

        def tap(name: str, _: nn.Module, inputs: Any, output: Any = None) -> None:
            value = inputs if output is None else output
            while isinstance(value, tuple | list):
                value = value[-1 if name == 'backbone' else 0]
            taps[name] = value if value.requires_grad else value.requires_grad_()  # It may be frozen.

        with contextlib.ExitStack() as hooks:
            modules = {
                'logits': model.head,
                'named' if self.cam_layer else 'backbone': model.get_submodule(self.cam_layer or 'backbone'),
            }
            for name, module in modules.items():
                hooks.enter_context(module.register_forward_hook(functools.partial(tap, name)))
            if not self.cam_layer and isinstance(layers := getattr(model.backbone, 'layers', None), nn.ModuleList):
                hooks.enter_context(layers[-1].register_forward_pre_hook(functools.partial(tap, 'last_input')))
            yield taps

    def activation(self, taps: dict[str, Tensor]) -> Tensor:
        """What Grad-CAM explains."""
        for name in ('named', 'backbone', 'last_input'):
            if name in taps and taps[name].ndim > 2:
                return taps[name]
        raise ValueError('Grad-CAM needs a layer whose output has positions. Name one with cam_layer.')


def _non_reentrant_checkpoints() -> contextlib.AbstractContextManager:
    """Stock backbones' ``with_cp`` is reentrant, which allows neither a probe nor two passes under DDP."""
    return patch.object(
        torch.utils.checkpoint, 'checkpoint', functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    )


@contextlib.contextmanager
def _buffers_kept(model: nn.Module) -> Iterator[None]:
    """A probe through a checkpointed block runs it again, which must not count in BatchNorm's statistics."""
    recomputes = any(getattr(module, 'with_cp', False) for module in model.modules())
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()] if recomputes else []
    yield
    for buffer, value in saved:
        buffer.data.copy_(value)
