"""mmpretrain's image classifier, with strict loading."""

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS
from mmpretrain.models import ImageClassifier
from torch import Tensor

from ..backbones import VMamba
from ..backbones.vmamba_variants import convert
from ..loading import expect_same_weights
from ..record import RECORD_KEY, decode_record, encode_record, expect_same_record

_FINE_TUNE = 'To fine-tune from it with other classes, give it as model.backbone.pretrained, not as load_from.'


@MODELS.register_module()
class CheckedImageClassifier(ImageClassifier):
    """Keeps its classes in its checkpoints, and refuses weights that do not fit. It takes VMamba's as published.

    Args:
        classes: The class names. By default they come from the checkpoint, or else from the training data.
        options: Those of ``ImageClassifier``.
    """

    def __init__(self, classes: Sequence[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.classes: list[str] | None = None
        if classes is not None:
            self.name_classes(classes)

    def name_classes(self, classes: Sequence[str]) -> None:
        if (outputs := getattr(self.head, 'num_classes', len(classes))) != len(classes):
            raise ValueError(
                f'model.head.num_classes is {outputs}, but there are {len(classes)} classes: {list(classes)}.'
            )
        self.classes = list(classes)

    def get_extra_state(self) -> Tensor:
        return encode_record(classes=self.classes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        given = {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        if isinstance(self.backbone, VMamba) and not any(key.startswith('backbone.') for key in given):
            official = convert(given.get('model', given))
            given = {key if key.startswith('head.') else f'backbone.{key}': value for key, value in official.items()}
        record = decode_record(given.pop(RECORD_KEY)) if RECORD_KEY in given else {}
        if record.get('classes') and self.classes:
            expect_same_record({'classes': self.classes}, record, _FINE_TUNE)
        own, rest = self.state_dict(), dict(given)
        del own[RECORD_KEY]
        if isinstance(self.backbone, VMamba):  # It checks its own weights, and can name the right variant.
            keys = [key for key in given if key.startswith('backbone.')]
            self.backbone.load_state_dict({key.removeprefix('backbone.'): rest.pop(key) for key in keys})
            own = {key: value for key, value in own.items() if not key.startswith('backbone.')}
        expect_same_weights(own, rest, _FINE_TUNE)
        self.classes = record.get('classes') or self.classes
        state_dict.update({prefix + key: value for key, value in given.items()})
        super()._load_from_state_dict(state_dict, prefix, *args)
