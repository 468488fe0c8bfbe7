"""The rules by which ``DomainAdaptiveDetector`` takes weights."""

from collections.abc import Mapping

from mmengine.logging import print_log
from torch import Tensor

from ..loading import expect_same_weights
from ..record import RECORD_KEY

FINE_TUNE = 'To fine-tune from it with other classes, give it as model.pretrained, not as load_from.'
_BLOCKS = ('ia_ssm.', 'oa_ssm.')
_TRAINING_ONLY = 'objectives.'
_SETTINGS = 'data_preprocessor.'  # Early mmengine saved the mean and std, which are the config's to give.


def fit_weights(
    model: Mapping[str, Tensor], checkpoint: Mapping[str, Tensor], hint: str, new_classes: int | None = None
) -> dict[str, Tensor]:
    """Return the tensors of ``checkpoint`` to load, or raise if it does not fit.

    It may lack all of IA-SSM or all of OA-SSM, which then stay the identity, and its discriminators need not
    match, since no prediction depends on them.

    Args:
        new_classes: When fine-tuning, the number of classes. Tensors sized by it may then differ, and are left out.
    """
    own = {key: value for key, value in model.items() if key != RECORD_KEY}
    differing = {key for key, value in checkpoint.items() if key not in own or own[key].shape != value.shape}
    skipped = {RECORD_KEY} | {key for key in differing if key.startswith((_TRAINING_ONLY, _SETTINGS))}
    if new_classes is not None:
        resized = [key for key in sorted(differing & own.keys()) if _is_per_class(key, own[key], new_classes)]
        skipped |= {*resized, *(key for key in checkpoint if key.endswith('.vectors'))}
        if resized:
            print_log(f'These depend on the number of classes, and start afresh: {", ".join(resized)}', 'current')
    taken = {key: value for key, value in checkpoint.items() if key not in skipped}
    absent = (_TRAINING_ONLY, *(block for block in _BLOCKS if not any(key.startswith(block) for key in taken)))
    optional = skipped | {key for key in own if key.startswith(absent)}
    expect_same_weights(own, taken, hint or ('' if new_classes else FINE_TUNE), optional)
    return taken


def _is_per_class(key: str, tensor: Tensor, classes: int) -> bool:
    """Whether this could be an output for each class (and anchor or side), with or without background."""
    in_head = key.split('.')[0] in ('bbox_head', 'roi_head') or '.similarity.' in key
    return in_head and tensor.ndim > 0 and (len(tensor) % classes == 0 or len(tensor) == classes + 1)
