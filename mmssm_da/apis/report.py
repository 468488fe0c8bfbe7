"""``mmssm-da report``: the records of a sweep, or any ``results.json``, as tables."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmssm_da.experiments.tables import make_tables, render

_READS_UP_TO = 1
_FIELDS = {'format_version', 'selection', 'seed', 'training', 'test', 'metrics'}


def report(
    records: Sequence[Path], form: str = 'markdown', metric: str = 'coco_AP50', per_class: bool | None = None
) -> str:
    """Mean and standard error over seeds.

    Args:
        records: Record files, or folders: a sweep's, its records', or a tested run's.
        form: 'markdown', 'csv' or 'latex'.
        metric: For detection.
        per_class: Give detection a column for each class, as the papers do. By default, up to 20 classes.
    """
    loaded = [_read(path) for place in map(Path, records) for path in _files(place)]
    if per_class is None:
        per_class = all(len(record['metrics'].get('per_class', ())) <= 20 for record in loaded)
    return '\n\n'.join(render(table, form) for table in make_tables(loaded, metric, per_class))


def _files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    for pattern in ('results.json', 'records/*.json', '*.json'):
        if found := sorted(path for path in place.glob(pattern) if not path.name.startswith('.')):
            return found
    raise ValueError(f'{place} holds no records. `mmssm-da sweep` and `mim test` write them.')


def _read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f'{path} is not valid JSON: {error}') from None
    if not isinstance(record, dict) or not record.keys() >= _FIELDS:
        raise ValueError(f'{path} is not the record of a tested checkpoint that was trained with mmssm_da.')
    if record['format_version'] > _READS_UP_TO:
        raise ValueError(f'{path} has format version {record["format_version"]}. Upgrade mmssm_da to read it.')
    return {'method': path.absolute().parent.name} | record
