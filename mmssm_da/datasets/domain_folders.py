"""Classification data in a ``<root>/<domain>/<class>/<image>`` tree."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS
from PIL import ImageFile

from .images import find_files, fold, naming_damaged_images, read_header, subfolders
from .record import ELSEWHERE, DataError, Problem, bad_file, class_map_advice, raise_if_fatal
from .seeding import seeded_by
from .splits import domainbed_split, released_split


@DATASETS.register_module()
class DomainFolders(BaseDataset):
    """One part of the leave-one-domain-out protocol. Each sample is tagged with its ``domain``.

    Names are matched whatever their letter case, and with a space the same as an underscore.

    Args:
        root: The tree, or several places where it may be.
        part: 'train' or 'val' for the sources' 80% and 20%, or 'test' for the target.
        target: The held-out domain. With None every domain is a source, and 'test' is the same as 'val'.
        split_rule: 'domainbed', which tests on 80% of the target, or 'released', which tests on all of it.
        trial: The seed of the split.
        domains: The domains to use; by default every folder.
        classes: The class names in the order of the labels; by default those of the sources, sorted.
        class_map: New names for class folders. Several may share one, and None drops a class.
        allow_truncated: Decode with Pillow and accept files that are cut short, as DomainBed does.
        download: What to fetch when the tree is absent.
    """

    def __init__(
        self,
        root: str | Sequence[str],
        part: str,
        target: str | None,
        split_rule: str = 'domainbed',
        trial: int = 0,
        domains: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        class_map: Mapping[str, str | None] | None = None,
        allow_truncated: bool = False,
        download: str = '',
        lazy_init: bool = True,
        **options: Any,
    ) -> None:
        if part not in ('train', 'val', 'test'):
            raise ValueError(f"part must be 'train', 'val' or 'test', not {part!r}.")
        if split_rule not in ('domainbed', 'released'):
            raise ValueError(f"split_rule must be 'domainbed' or 'released', not {split_rule!r}.")
        self.roots = [Path(each).expanduser() for each in ([root] if isinstance(root, str) else root)]
        self.part, self.target, self.split_rule, self.trial = (
            part,
            None if target is None else str(target),
            split_rule,
            trial,
        )
        self.wanted_domains, self.classes = domains, classes
        self.class_map = {_key(name): new for name, new in (class_map or {}).items()}
        self.allow_truncated, self.download = allow_truncated, download
        self.domains: list[str] = []  # Those in this part, and their sizes, once read.
        self.domain_sizes: list[int] = []
        options.setdefault('test_mode', part != 'train')
        super().__init__(metainfo={'classes': classes and tuple(classes)}, data_prefix={}, lazy_init=True, **options)
        for transform in self.pipeline.transforms:
            if allow_truncated and isinstance(transform, LoadImageFromFile):
                transform.imdecode_backend = 'pillow'

    @property
    def protocol(self) -> str:
        role = {
            'train': 'source training',
            'val': 'source validation',
            'test': 'target' if self.target else 'source validation',
        }
        return f'{role[self.part]} ({", ".join(self.domains)}; {self.split_rule} split, trial {self.trial})'

    def find_root(self) -> Path:
        if root := next((root for root in self.roots if root.is_dir()), None):
            return root
        advice = f' Download {self.download}, and unpack it there. {ELSEWHERE}' if self.download else ''
        raise bad_file(self.roots[0].absolute(), f'does not exist.{advice}')

    def load_data_list(self) -> list[dict]:
        entries, problems = self.index()
        raise_if_fatal(problems)
        return entries

    def index(self) -> tuple[list[dict], list[Problem]]:
        """List the images, with all that is wrong. No image is opened."""
        problems: list[Problem] = []
        try:
            return self._entries(problems), problems
        except DataError as error:
            return [], problems + error.problems

    def _entries(self, problems: list[Problem]) -> list[dict]:
        root = self.find_root()
        everything = subfolders(root)
        used = sorted(_match(name, everything, root) for name in self.wanted_domains or everything)
        self.target = self.target and _match(self.target, used, root)
        sources = [domain for domain in used if domain != self.target]
        if not sources:
            raise bad_file(root, 'has no source domain. It should hold <domain>/<class>/<image>.')
        names = (self._rename(folder) for domain in sources for folder in subfolders(root / domain))
        classes = self.classes or sorted({_key(name): name for name in reversed(list(filter(None, names)))}.values())
        labels = {_key(name): label for label, name in enumerate(classes)}
        self._metainfo['classes'] = tuple(classes)

        tests_target = self.part == 'test' and self.target is not None
        self.domains, self.domain_sizes, entries = [self.target] if tests_target else sources, [], []  # type: ignore[list-item]
        for domain in self.domains:
            listing = self._list(root / domain, labels, classes, problems)
            if self.split_rule == 'domainbed':
                kept, aside = domainbed_split(len(listing), self.trial, used.index(domain))
            elif tests_target:
                kept = range(len(listing))  # type: ignore[assignment]
            else:
                kept, aside = self._stratify(root / domain, [label for _, label in listing])
            chosen = sorted(kept if self.part == 'train' or tests_target else aside)
            self.domain_sizes.append(len(chosen))
            tags = {'domain': used.index(domain), 'domain_name': domain}
            entries += [{'img_path': listing[index][0], 'gt_label': listing[index][1], **tags} for index in chosen]
        return entries

    def __getitem__(self, idx: int) -> dict:
        info = self.get_data_info(int(idx))
        tags = {
            'domain': info['domain'],
            'domain_name': info['domain_name'],
            'num_classes': len(self._metainfo['classes']),
        }
        read_header(info['img_path'])  # Refuses an image that is too large to decode.
        with (
            seeded_by(idx),
            naming_damaged_images(),
            patch.object(ImageFile, 'LOAD_TRUNCATED_IMAGES', self.allow_truncated),
        ):
            item = self.pipeline(info)
        item['data_samples'].set_metainfo(tags)
        return item

    def _rename(self, folder: str) -> str | None:
        return self.class_map.get(_key(folder), folder)

    def _list(
        self, domain: Path, labels: Mapping[str, int], classes: Sequence[str], problems: list[Problem]
    ) -> list[tuple[str, int]]:
        """Paths and labels in the order of torchvision's ``ImageFolder``, on which the splits depend."""
        listing = []
        for folder in subfolders(domain):
            if (name := self._rename(folder)) is None or not (paths := find_files(domain / folder)):
                continue
            if _key(name) not in labels:
                problems.append(
                    Problem(
                        str(domain / folder), f'is not among the classes {list(classes)}. {class_map_advice(folder)}'
                    )
                )
                continue
            listing += [
                (path, labels[_key(name)]) for path in sorted(paths, key=lambda path: path.rpartition('/')[::2])
            ]
        if len(listing) < 5:
            raise bad_file(domain, f'has {len(listing)} images in class folders, but a domain needs at least 5.')
        return listing

    def _stratify(self, domain: Path, labels: Sequence[int]) -> tuple[Any, Any]:
        try:
            return released_split(labels, self.trial)
        except ValueError as error:
            raise bad_file(
                domain, f"has too few images to split by class. Use split_rule='domainbed'. {error}"
            ) from None


def _key(name: str) -> str:
    return fold(name).replace(' ', '_')


def _match(name: str, folders: Sequence[str], root: Path) -> str:
    if found := next((folder for folder in folders if _key(folder) == _key(name)), None):
        return found
    raise bad_file(root, f'has no domain {name!r}. It has: {", ".join(folders)}.')
