"""A labelled source beside an unlabelled target."""

from collections.abc import Mapping
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from .detection import DetectionDataset
from .record import DataError, raise_if_fatal
from .seeding import seeded_by


@DATASETS.register_module()
class DualDomainDataset:
    """The source's images and then the target's, each tagged with its ``domain`` (0 or 1) and ``labelled``.

    Args:
        source: The config of a detection dataset, by default a ``DetectionDataset``.
        target: Another, or None to train on the source alone. A ``DetectionDataset`` does not read its
            annotations. A dataset of another type has them removed, and is not filtered by them.
        oracle: Train on the target's labels too, for an upper bound.
        shared: Defaults for both configs, such as ``classes`` and ``pipeline``.
    """

    def __init__(
        self, source: Mapping[str, Any], target: Mapping[str, Any] | None = None, oracle: bool = False, **shared: Any
    ) -> None:
        self.oracle = oracle
        self.datasets = [_build(source, shared)]
        if target is not None:
            self.datasets.append(_build(target, shared))
            if not oracle:
                _forget_labels(self.datasets[1])
            elif (theirs := self.datasets[1].metainfo['classes']) != self.metainfo['classes']:
                raise DataError(f'The source has the classes {self.metainfo["classes"]}, but the target has {theirs}.')

    @property
    def metainfo(self) -> dict:
        return self.datasets[0].metainfo

    @property
    def domain_sizes(self) -> list[int]:
        return [len(dataset) for dataset in self.datasets]

    @property
    def protocol(self) -> str:
        source, *target = (getattr(dataset, 'protocol', type(dataset).__name__) for dataset in self.datasets)
        return f'{source} and {"labelled (oracle)" if self.oracle else "unlabelled"} {target[0]}' if target else source

    @property
    def pipeline(self) -> Any:
        """Setting it, as mmdet's ``PipelineSwitchHook`` does, reaches both domains."""
        return self.datasets[0].pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Any) -> None:
        for dataset in self.datasets:
            dataset.pipeline = pipeline

    def full_init(self) -> None:
        problems = []
        for dataset in self.datasets:
            try:
                dataset.full_init()
            except DataError as error:  # Go on, so that one message says all that is missing.
                problems += error.problems
        raise_if_fatal(problems)

    def __len__(self) -> int:
        return sum(self.domain_sizes)

    def __getitem__(self, index: int) -> dict:
        sources = len(self.datasets[0])
        domain = int(index >= sources)
        with seeded_by(index):
            item = self.datasets[domain][int(index) - domain * sources]
        item['data_samples'].set_metainfo({'domain': domain, 'labelled': self.oracle or not domain})
        return item


def _build(config: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
    return DATASETS.build({'type': DetectionDataset, **shared, **config, 'lazy_init': True})


def _forget_labels(dataset: Any) -> None:
    if isinstance(dataset, DetectionDataset):
        dataset.labelled = False
    elif isinstance(dataset, BaseDataset) and not hasattr(dataset, 'dataset') and not hasattr(dataset, 'datasets'):
        dataset.filter_cfg = None
        dataset.full_init()
        entries: list[dict] = [dict(dataset.get_data_info(index), instances=[]) for index in range(len(dataset))]
        dataset.data_list, dataset.serialize_data = entries, False
    else:
        raise TypeError(
            f'The target cannot be a {type(dataset).__name__}, whose labels could reach training. '
            'Use a DetectionDataset, which takes a list of readers.'
        )
