"""Expands configs, target domains and seeds into runs."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from mmssm_da.datasets import DomainFolders
from mmssm_da.datasets.images import subfolders
from mmssm_da.datasets.record import bad_file
from mmssm_da.mixing import read_config

# What cannot change a score, and so may differ when a sweep is resumed.
_INCIDENTAL = (
    'data_root', 'env_cfg', 'log_level', 'log_processor', 'num_workers', 'persistent_workers',
    'vis_backends', 'visualizer', 'work_dir',
)  # fmt: skip


class Run(NamedTuple):
    method: str  # the config's name
    target: str | None
    seed: int
    config: Config

    @property
    def name(self) -> str:
        return '-'.join(filter(None, (self.method, self.target, f'seed{self.seed}')))

    @property
    def package(self) -> str:
        return self.config.get('default_scope') or 'mmdet'

    @property
    def fingerprint(self) -> str:
        """Equal for runs with equal settings, wherever their data lies."""
        text = json.dumps(_essential(self.config.to_dict()), sort_keys=True, default=str)
        return hashlib.sha256(self.portable(text).encode()).hexdigest()[:16]

    def portable(self, json_text: str) -> str:
        """Make paths relative to the data root, so that runs from several machines can share a table."""
        root = self.config.get('data_root')
        prefix = json.dumps(f'{root}/')[1:-1]
        return re.sub('(?<=[" ])' + re.escape(prefix), '', json_text) if root else json_text


def plan(configs: Sequence[Path], targets: Sequence[str], seeds: Sequence[int], options: Sequence[str]) -> list[Run]:
    """Every run, seed by seed, so that a sweep which is cut short still fills whole tables."""
    runs = []
    for path in configs:
        if [each.stem for each in configs].count(path.stem) > 1:
            raise bad_file(path, 'shares its name with another config, so their results would mix. Rename one.')
        config = read_config(path, options)
        for target in _targets(path, config, targets):
            runs += [Run(path.stem, target, seed, _specialise(config, target, seed)) for seed in dict.fromkeys(seeds)]
    return sorted(runs, key=lambda run: seeds.index(run.seed))


def _essential(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _essential(item) for key, item in value.items() if key not in _INCIDENTAL}
    return value


def _targets(path: Path, config: Config, asked: Sequence[str]) -> Iterator[str | None]:
    if 'target_domain' not in config:
        if asked:
            raise bad_file(path, 'has no target_domain, so --targets does not apply to it.')
        yield None
    elif asked:
        yield from dict.fromkeys(asked)
    elif config.data.get('type', 'DomainFolders') == 'DomainFolders':
        root = DomainFolders(part='test', target=None, **config.data).find_root()
        yield from config.data.get('domains') or subfolders(root)
    else:
        yield config.target_domain


def _specialise(config: Config, target: str | None, seed: int) -> Config:
    config = Config(config.to_dict())
    config.merge_from_dict({'randomness.seed': seed})
    if target is not None:  # As in DomainBed, each seed has its own split.
        config.merge_from_dict({'target_domain': target, 'data.trial': seed})
    return config
