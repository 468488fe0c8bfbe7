"""Time the indexing of generated detection sets with ten boxes an image, beside mmdet's ``CocoDataset``."""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from mmengine.registry import DATASETS

import mmssm_da  # noqa: F401

CLASSES = [f'class{index}' for index in range(10)]


def generate(root: Path, count: int) -> None:
    """All three formats, over empty image files: indexing opens none."""
    for folder in ('images', 'labels', 'Annotations'):
        (root / folder).mkdir(parents=True)
    edges = '<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>110</xmax><ymax>220</ymax></bndbox>'
    objects = ''.join(f'<object><name>{name}</name>{edges}</object>' for name in CLASSES)
    for index in range(count):
        (root / f'images/{index}.jpg').touch()
        (root / f'labels/{index}.txt').write_text(''.join(f'{label} 0.51 0.42 0.23 0.34\n' for label in range(10)))
        (root / f'Annotations/{index}.xml').write_text(f'<annotation>{objects}</annotation>')
    (root / 'classes.txt').write_text('\n'.join(CLASSES))
    box = {'bbox': [10.5, 20.5, 100.25, 200.25], 'area': 20075.06, 'iscrowd': 0}
    content = {
        'categories': [{'id': label, 'name': name} for label, name in enumerate(CLASSES)],
        'images': [{'id': index, 'file_name': f'{index}.jpg', 'width': 640, 'height': 480} for index in range(count)],
        'annotations': [
            {'id': index + 1, 'image_id': index // 10, 'category_id': index % 10, **box} for index in range(10 * count)
        ],
    }
    (root / 'boxes.json').write_text(json.dumps(content))


def measure(config: dict) -> tuple[int, float, float]:
    """Images, seconds, and the growth of this process's peak memory in MB."""
    dataset = DATASETS.build(config | {'lazy_init': True})
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    dataset.full_init()
    return (
        len(dataset),
        time.perf_counter() - start,
        (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('counts', type=int, nargs='*', default=[10_000, 100_000], help='numbers of images')
    rows = ['| Reader | Images | Seconds | Peak MB |', '|---|---|---|---|']
    for count in parser.parse_args().counts:
        # Each job gets a new process, so that its peak memory is its own.
        with tempfile.TemporaryDirectory() as root:
            readers = {
                'CocoReader': {'annotations': 'boxes.json', 'images': 'images'},
                'VOCReader': {},
                'YOLOReader': {},
            }
            configs = {
                name: {
                    'type': 'DetectionDataset',
                    'classes': CLASSES,
                    'reader': {'type': name, 'root': root, **options},
                }
                for name, options in readers.items()
            }
            configs["mmdet's CocoDataset"] = {
                'type': 'mmdet.CocoDataset',
                'ann_file': f'{root}/boxes.json',
                'metainfo': {'classes': CLASSES},
                'data_prefix': {'img': root},
            }
            for name, job in [
                ('', (generate, Path(root), count)),
                *((name, (measure, config)) for name, config in configs.items()),
            ]:
                with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as process:
                    if result := process.submit(*job).result():  # type: ignore[arg-type]
                        rows.append('| {} | {:,} | {:.1f} | {:.0f} |'.format(name, *result))
    print('\n'.join(rows))


if __name__ == '__main__':
    main()
