"""Domain adaptation around any supported detector."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..layers import TextEmbeddings
from ..loading import naming, read_weights
from ..record import RECORD_KEY, decode_record, encode_record, expect_same_record
from ..sharing import share_state
from .heads import Heads, Labels, Losses, heads_class
from .objectives import Layout, Step
from .self_training import Teacher
from .views import StrongViews
from .weights import FINE_TUNE, fit_weights


@MODELS.register_module()
class DomainAdaptiveDetector(BaseDetector):
    """A stock detector, plus context blocks (DA-Mamba, Eqs. 1 and 2) and adaptation objectives (Eq. 16).

    The stock parts keep their attribute names and state-dict keys.

    Args:
        detector: The type of the stock detector.
        classes: The class names, in the order of the labels.
        ia_ssm: The config of a block, such as ``IASSM``, with ``stages``: the names of the backbone's
            submodules after which it goes.
        oa_ssm: The config of a block, such as ``OASSM``, with ``levels``: the heads' inputs on which it
            goes, by default (0, 1, 2).
        objectives: Configs by name, such as ``ImageAlignment``. None turns one off.
        strong_views: The fields of ``StrongViews``, to train on those. A ``Teacher`` turns them on.
        pretrained: The name, path or URL of a checkpoint to start training from. It may have other classes.
            True takes YOLO-World's published weights for its size.
        channels_last: Keep maps in the scan's memory layout, which is also the fastest for convolutions.
        stock: The rest of the stock detector's config: ``backbone``, ``neck``, the heads and so on.
    """

    def __init__(
        self,
        detector: str,
        classes: Sequence[str],
        ia_ssm: Mapping[str, Any] | None = None,
        oa_ssm: Mapping[str, Any] | None = None,
        objectives: Mapping[str, Mapping[str, Any] | None] | None = None,
        pretrained: str | bool | None = None,
        channels_last: bool = True,
        strong_views: Mapping[str, Any] | None = None,
        **stock: Any,
    ) -> None:
        super().__init__()
        if isinstance(classes, str) or not classes or len(set(classes)) != len(classes):
            raise ValueError(f"classes must be a list of distinct names, such as ['car'], not {classes!r}.")
        self.classes = [str(name) for name in classes]
        # It is not made a child, which would rename its keys.
        object.__setattr__(self, 'stock', self._build({'type': detector, **stock}))
        share_state(self, self.stock)
        self._check_class_count()
        if pretrained is True and not getattr(self.stock, 'published', None):
            raise ValueError(f'This {detector} has no published weights. Set pretrained to a checkpoint, or to None.')
        self.pretrained = self.stock.published if pretrained is True else pretrained

        ia_ssm, oa_ssm = dict(ia_ssm or {}), dict(oa_ssm or {})
        if ia_ssm and 'stages' not in ia_ssm:
            raise ValueError(f'ia_ssm needs `stages`, from among these parts of the backbone: {self._stage_names()}.')
        stages = list(ia_ssm.pop('stages', ()))
        levels = list(oa_ssm.pop('levels', (0, 1, 2))) if oa_ssm else []
        stage_channels, layout = self._probe(stages)
        if not set(levels) <= set(range(len(layout.instance_channels))):
            raise ValueError(f'oa_ssm has levels={levels}, but the heads take {len(layout.instance_channels)} maps.')

        # Named after their places, so that a checkpoint cannot load into a block at another place.
        self.ia_ssm, self.oa_ssm = nn.ModuleDict(), nn.ModuleDict()
        for stage in stages:
            block = self.ia_ssm[stage.replace('.', '_')] = self._build({**ia_ssm, 'channels': stage_channels[stage]})
            self.backbone.get_submodule(stage).register_forward_hook(_Inline(block))
        for level in levels:
            self.oa_ssm[str(level)] = self._build({**oa_ssm, 'channels': layout.instance_channels[level]})
        self.objectives = nn.ModuleDict(
            {name: MODELS.build({**config, 'layout': layout}) for name, config in (objectives or {}).items() if config}
        )
        taught = any(isinstance(objective, Teacher) for objective in self.objectives.values())
        self.strong_views = StrongViews(**strong_views or {}) if taught or strong_views is not None else None
        self.heads_class = heads_class(self.stock)
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.to(memory_format=self.memory_format)

    def init_weights(self) -> None:
        self.stock.init_weights()
        blocks: list[Any] = [*self.ia_ssm.values(), *self.oa_ssm.values()]
        for block in blocks:
            block.init_weights()
        if self.pretrained:
            weights = read_weights(self.pretrained)
            with naming(self.pretrained):
                weights = self._fit(weights, new_classes=len(self.classes))
            self.load_state_dict(self.state_dict() | weights)
        for text in self._texts():
            text()  # Any download happens now, and every checkpoint holds the embeddings.
        self._is_init = True

    def train(self, mode: bool = True) -> 'DomainAdaptiveDetector':
        self.training = mode
        self.stock.train(mode)
        return self

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self._extract(batch_inputs)[1]

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> Losses:
        """Each sample's ``domain`` (0 or 1) and ``labelled`` say what it is. Its position says nothing."""
        samples = batch_data_samples
        labelled = [image for image, sample in enumerate(samples) if sample.get('labelled', True)]
        is_target = [sample.get('domain', 0) == 1 for sample in samples]
        if not labelled or (len(self.objectives) and len(set(is_target)) == 1):
            raise ValueError(
                f'This batch has {is_target.count(False)} source and {is_target.count(True)} target images. Adaptation '
                'needs both: use DualDomainDataset, DualDomainSampler, an even batch_size and batch_sampler=None. '
                'To train on the source alone, set model.objectives=None.'
            )
        unlabelled = [image for image in range(len(samples)) if image not in labelled]
        boxes, images = [_content_box(sample) for sample in samples], batch_inputs
        if self.strong_views and self.training:
            images = self.strong_views(images, boxes, self.data_preprocessor)
        image_features, heads = self.run_heads(images, samples)
        losses = heads.loss([_ground_truth(image, samples[image]) for image in labelled])
        content = torch.tensor(boxes, dtype=torch.float32, device=images.device)
        step = Step(image_features, heads, content.new_tensor(is_target).bool(), unlabelled, content, batch_inputs)
        for objective in self.objectives.values():
            losses.update(objective(step))
        return losses

    def run_heads(self, images: Tensor, samples: Sequence[DetDataSample]) -> tuple[Sequence[Tensor], Heads]:
        """The backbone's outputs, and the heads on the features of ``images``."""
        image_features, features = self._extract(images)
        return image_features, self.heads_class(self.stock, features, samples, images.shape[2:])

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Images of one size go together, without the padding that larger companions brought."""
        by_size = defaultdict(list)
        for image, sample in enumerate(batch_data_samples):
            by_size[tuple(sample.get('pad_shape', batch_inputs.shape[2:])[:2])].append(image)
        for (height, width), images in by_size.items():
            samples = [batch_data_samples[image] for image in images]
            for sample in samples:
                sample.set_metainfo({'batch_input_shape': (height, width)})
            self._as_stock('predict', batch_inputs[images, :, :height, :width], samples, rescale=rescale)
        return batch_data_samples

    def _forward(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample] | None = None) -> Any:
        return self._as_stock('_forward', batch_inputs, batch_data_samples)

    def get_extra_state(self) -> Tensor:
        prompts = {name: module.texts for name, module in self.named_modules() if isinstance(module, TextEmbeddings)}
        return encode_record(classes=self.classes, prompts=prompts)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Check everything here, since inference runs no hooks and mmengine itself only warns."""
        given = {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        if RECORD_KEY in given:
            stored, own = decode_record(given[RECORD_KEY]), decode_record(self.get_extra_state())
            shared = stored['prompts'].keys() & own['prompts'].keys()
            for record in (stored, own):
                record['prompts'] = [record['prompts'][name] for name in sorted(shared)]
            expect_same_record(own, stored, FINE_TUNE)
        weights = self.state_dict() | self._fit(given)
        state_dict.update({prefix + key: value for key, value in weights.items() if key != RECORD_KEY})
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _fit(self, weights: dict[str, Tensor], new_classes: int | None = None) -> dict[str, Tensor]:
        hint = ''
        if hasattr(self.stock, 'adopt_weights'):
            self.stock.adopt_weights(weights)
            hint = self.stock.explain_mismatch(weights)
        return fit_weights(self.state_dict(), weights, hint, new_classes)

    def _extract(self, images: Tensor) -> tuple[Sequence[Tensor], tuple[Tensor, ...]]:
        """The backbone's outputs, and the heads' inputs."""
        image_features = self.backbone(images.contiguous(memory_format=self.memory_format))
        pyramid = self.neck(image_features) if self.with_neck else image_features
        return image_features, tuple(
            self.oa_ssm[str(i)](x) if str(i) in self.oa_ssm else x for i, x in enumerate(pyramid)
        )

    def _as_stock(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Run a method of the stock detector on our features."""
        view = object.__new__(type(self.stock))
        vars(view).update(vars(self.stock), extract_feat=self.extract_feat)
        return getattr(view, method)(*args, **kwargs)

    def _build(self, config: dict[str, Any]) -> Any:
        """Build a part, giving it the classes if it takes them."""
        with MODELS.switch_scope_and_registry(None) as registry:
            kind = registry.get(config['type']) if isinstance(config['type'], str) else config['type']
        takes_classes = kind is not None and 'classes' in inspect.signature(kind).parameters
        return MODELS.build(ConfigDict({'classes': self.classes} if takes_classes else {}, **config))

    def _texts(self) -> list[TextEmbeddings]:
        return [module for module in self.modules() if isinstance(module, TextEmbeddings)]

    def _stage_names(self) -> str:
        names = (
            name for name, module in self.backbone.named_modules() if name.count('.') < 2 and list(module.children())
        )
        return ', '.join(filter(None, names))

    def _check_class_count(self) -> None:
        for name, module in self.named_modules():
            count = (
                getattr(module, 'num_classes', None) if name.startswith(('bbox_head', 'roi_head.bbox_head')) else None
            )
            if count not in (None, len(self.classes)):
                raise ValueError(
                    f'{name} has num_classes={count}, but there are {len(self.classes)} classes: {self.classes}.'
                )

    @torch.no_grad()
    def _probe(self, stages: Sequence[str]) -> tuple[dict[str, int], Layout]:
        """Find the width of each stage and map by running a blank image."""
        modules, channels, hooks = dict(self.backbone.named_modules()), {}, []
        for stage in stages:
            if stage not in modules:
                raise ValueError(f'The backbone has no stage {stage!r}. It has: {self._stage_names()}.')
            hooks.append(
                modules[stage].register_forward_hook(lambda _, __, out, key=stage: channels.update({key: out.shape[1]}))
            )
        texts = [text for text in self._texts() if not text.filled]
        for text in texts:
            text.filled = True  # Zeros will do, and need no download.
        self.eval()
        image_features = self.backbone(torch.zeros(1, 3, 64, 64))
        pyramid = self.neck(image_features) if self.with_neck else image_features
        self.train()
        for text in texts:
            text.filled = False
        for hook in hooks:
            hook.remove()
        return channels, Layout(self.classes, [x.shape[1] for x in image_features], [x.shape[1] for x in pyramid])


class _Inline:
    """A forward hook that passes a stage's output through a block. Unlike a closure, it follows a deep copy."""

    def __init__(self, block: nn.Module) -> None:
        self.block = block

    def __call__(self, stage: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return self.block(output)


def _ground_truth(image: int, sample: DetDataSample) -> Labels:
    ignored = sample.get('ignored_instances', {}).get('bboxes')
    return Labels(image, sample.gt_instances, sample.gt_instances.bboxes[:0] if ignored is None else ignored)


def _content_box(sample: DetDataSample) -> list[float]:
    """Padding lies right and below, or all round where mmyolo's letterbox has recorded it."""
    height, width = sample.img_shape[:2]
    top, bottom, left, right = sample.get('pad_param', (0, 0, 0, 0))
    return [left, top, width - right, height - bottom]
