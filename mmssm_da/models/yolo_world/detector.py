"""Assembles YOLO-World from a size and a list of classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.models import SingleStageDetector
from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS
from mmyolo.models.utils import make_divisible
from torch import Tensor

from ..loading import expect_same_weights, register_published
from .variants import PUBLISHED, SIZES, Size, convert_key, identify

register_published(PUBLISHED)


@MODELS.register_module()
class YOLOWorld(SingleStageDetector):
    """YOLO-World v2 with a fixed vocabulary. It loads published checkpoints as they are, and strictly.

    Args:
        classes: The class names.
        size: 's', 'm', 'l' or 'x', or the three numbers of a ``Size``.
        centre_text: See ``TextEmbeddings``. Only for a model that does not start from published weights.
        parts: ``backbone``, ``neck``, ``bbox_head``, ``train_cfg``, ``test_cfg`` and ``data_preprocessor``
            are merged into the published settings. One that has a ``type`` replaces them.
    """

    def __init__(
        self,
        classes: Sequence[str],
        size: str | Sequence[float] = 'l',
        centre_text: bool = False,
        init_cfg: dict | None = None,
        **parts: Any,
    ) -> None:
        if isinstance(size, str) and size not in SIZES:
            raise ValueError(f'YOLO-World has the sizes {", ".join(SIZES)}, but not {size!r}.')
        scale = SIZES[size] if isinstance(size, str) else Size(*size)  # type: ignore[arg-type]
        settings = Config(_published_settings(list(classes), scale, centre_text))
        settings.merge_from_dict({name: {**part, '_delete_': 'type' in part} for name, part in parts.items() if part})
        super().__init__(**ConfigDict(settings.to_dict()), init_cfg=init_cfg)
        self.size = size
        self.published = f'yolo_world_v2_{size}' if isinstance(size, str) else None

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.adopt_weights(state_dict, prefix)
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        expect_same_weights(self.state_dict(), own, self.explain_mismatch(own))
        super()._load_from_state_dict(state_dict, prefix, *args)

    @staticmethod
    def adopt_weights(state_dict: dict[str, Tensor], prefix: str = '') -> None:
        """Rename the keys of a published checkpoint, in place."""
        for key in [key for key in state_dict if key.startswith(prefix)]:
            value, name = state_dict.pop(key), convert_key(key.removeprefix(prefix))
            if name is not None:
                state_dict[prefix + name] = value

    def explain_mismatch(self, state_dict: Mapping[str, Tensor]) -> str:
        """Name the variant that these weights would fit."""
        variant = identify(state_dict)
        return f'The model has size={self.size!r}, and the checkpoint holds {variant}.' if variant else ''


def _published_settings(classes: list[str], size: Size, centre_text: bool) -> dict[str, Any]:
    widths = [make_divisible(channels, size.widen) for channels in (256, 512, size.last_stage)]
    text = {'classes': classes, 'centre_text': centre_text}
    assigner = {'type': 'mmyolo.BatchTaskAlignedAssigner', 'num_classes': len(classes), 'use_ciou': True}
    return {
        'data_preprocessor': {
            'type': 'mmdet.DetDataPreprocessor',
            'mean': [0.0] * 3,
            'std': [255.0] * 3,
            'bgr_to_rgb': True,
            'pad_size_divisor': 32,
            'pad_value': 114 / 255,
        },
        'backbone': {
            'type': 'mmyolo.YOLOv8CSPDarknet',
            'last_stage_out_channels': size.last_stage,
            'widen_factor': size.widen,
            'deepen_factor': size.deepen,
        },
        'neck': {
            'type': 'YOLOWorldPAFPN',
            'in_channels': widths,
            'out_channels': widths,
            'deepen_factor': size.deepen,
            **text,
        },
        'bbox_head': {
            '_scope_': 'mmyolo',
            'type': 'YOLOv8Head',
            'head_module': {'type': 'YOLOWorldHeadModule', 'in_channels': widths, **text},
        },
        'train_cfg': {'assigner': {**assigner, 'topk': 10, 'alpha': 0.5, 'beta': 6.0, 'eps': 1e-9}},
        'test_cfg': {
            'multi_label': True,
            'nms_pre': 30000,
            'score_thr': 0.001,
            'nms': {'type': 'nms', 'iou_threshold': 0.7},
            'max_per_img': 300,
        },
    }
