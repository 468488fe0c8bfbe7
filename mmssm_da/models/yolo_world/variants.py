"""The sizes of YOLO-World v2, and its published checkpoints."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor


class Size(NamedTuple):
    """YOLOv8's scaling factors, and the width of the last stage before scaling."""

    widen: float
    deepen: float
    last_stage: int


SIZES = {
    's': Size(0.5, 0.33, 1024),
    'm': Size(0.75, 0.67, 768),
    'l': Size(1.0, 1.0, 512),
    'x': Size(1.25, 1.0, 512),
}

_V2 = 'hf://wondervictor/YOLO-World/yolo_world_v2_{}_obj365v1_goldg_pretrain{}.pth'.format
_V2_1 = 'hf://wondervictor/YOLO-World-V2.1/{}.pth'.format
PUBLISHED = {
    'yolo_world_v2_s': _V2('s', '-55b943ea'),
    'yolo_world_v2_m': _V2('m', '-c6237d5b'),
    'yolo_world_v2_l': _V2('l', '-a82b1fe3'),
    'yolo_world_v2_x': _V2_1('x_stage1-62b674ad'),
    'yolo_world_v2_s_1280': _V2('s', '_1280ft-fc4ff4f7'),
    'yolo_world_v2_m_1280': _V2('m', '_1280ft-77d0346d'),
    'yolo_world_v2_l_1280': _V2('l', '_1280ft-9babe3f6'),
    'yolo_world_v2.1_s_1280': _V2_1('s_stage2-4466ab94'),
    'yolo_world_v2.1_m': _V2_1('m_stage1-7e1e5299'),
    'yolo_world_v2.1_m_1280': _V2_1('m_stage2-9987dcb1'),
    'yolo_world_v2.1_l': _V2_1('l_stage1-7d280586'),
    'yolo_world_v2.1_l_1280': _V2_1('l_stage2-b3e3dc3f'),
}


def convert_key(key: str) -> str | None:
    """Our name for a key of a published checkpoint, or None for the text encoder's."""
    return None if key.startswith('backbone.text_model.') else key.replace('backbone.image_model.', 'backbone.')


def identify(state_dict: Mapping[str, Tensor]) -> str | None:
    """Describe the variant that these converted weights belong to, if it is a known one."""
    contrast = 'bbox_head.head_module.cls_contrasts.0.'
    if f'{contrast}logit_scale' in state_dict and f'{contrast}norm.weight' not in state_dict:
        return 'YOLO-World v1, which is not supported; use a v2 checkpoint'
    stem = state_dict.get('backbone.stem.conv.weight')
    for name, size in SIZES.items():
        if stem is not None and len(stem) == 64 * size.widen and f'{contrast}logit_scale' in state_dict:
            return f'YOLO-World v2 {name.upper()}, which needs size={name!r}'
    return None
