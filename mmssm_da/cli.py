"""The ``mmssm-da`` command. It only parses arguments; the work is in ``apis``, which is imported when needed."""

import argparse
import gc
import importlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__

_PLOTS = {
    'tsne': 'features by class and by domain',
    'features': 'maps before and after IA-SSM and OA-SSM',
    'similarity': 'the same, as similarity to a point',
    'gradcam': 'what the highest score rests on',
    'refine': 'what PFS and DCI do to a batch',
    'compare': "two checkpoints' predictions side by side",
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser('mmssm-da', description='Tools around `mim train` and `mim test`.')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    demo = command('demo', 'Train on clear digits with and without adaptation, and test both in fog.')
    demo.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'), help='default: %(default)s')

    new = command('new-config', 'Write a config for your own images.')
    folders: dict[str, Any] = {'nargs': '+', 'action': 'extend', 'type': Path, 'metavar': 'DIR'}
    new.add_argument(
        '--source', required=True, help='labelled images: COCO, VOC or YOLO, or a <domain>/<class>/ tree', **folders
    )
    new.add_argument(
        '--target', default=[], help='unlabelled images to adapt to; for a tree, the domain to hold out', **folders
    )
    new.add_argument('--val', default=[], help='labelled target images to validate and test on', **folders)
    new.add_argument(
        '--format', dest='annotation_format', choices=['coco', 'voc', 'yolo'], help='if a folder has several'
    )
    new.add_argument(
        '--size', type=int, help='image side in pixels; default: 640, or 320 for ResNet-18, or 224 for a tree'
    )
    new.add_argument(
        '--model',
        choices=['s', 'm', 'l', 'x', 'resnet18', 'rtmdet'],
        help="a size of YOLO-World, or another detector; default: 'rtmdet' without mmyolo, 'l' with a GPU, "
        "or else 'resnet18'",
    )
    new.add_argument('--force', action='store_true', help='replace the output if it exists')
    new.add_argument('-o', '--output', required=True, type=Path, metavar='CONFIG.py')

    check = command('check-data', "Count a config's images and boxes, draw some, and list every problem.")
    check.add_argument('config', type=Path)
    check.add_argument('-o', '--sheet', type=Path, help='the contact sheet; default: work_dirs/CONFIG/data.jpg')

    sweep = command('sweep', 'Train and test configs over target domains and seeds. Run it again to resume.')
    sweep.add_argument('configs', nargs='+', type=Path, metavar='CONFIG')
    sweep.add_argument('-o', '--work-dir', required=True, type=Path, metavar='DIR')
    sweep.add_argument('--targets', nargs='+', default=[], help='for domain generalization; default: every domain')
    sweep.add_argument('--seeds', nargs='+', type=int, default=[0, 1, 2], help='default: 0 1 2')
    sweep.add_argument('--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='as for mim')
    sweep.add_argument('--records', type=Path, metavar='DIR', help='where the records go; default: records/ in -o')
    sweep.add_argument('--gpus', nargs='+', type=int, metavar='ID', help='default: all, unless --cores is given')
    sweep.add_argument('--gpus-per-run', type=int, default=1, metavar='N', help='default: 1')
    sweep.add_argument('--cores', type=int, metavar='N', help='the cores that the runs share; default: all')
    sweep.add_argument('--jobs', type=int, metavar='N', help='runs at once; default: one a GPU or core, or 8 on Slurm')
    sweep.add_argument('--slurm', metavar='PARTITION', help="send each run there through mim's Slurm launcher")

    report = command('report', 'Print mean and standard error over seeds, with the selection rule.')
    report.add_argument('records', nargs='+', type=Path, metavar='PATH', help="a sweep's folder, or record files")
    report.add_argument('--format', dest='form', choices=['markdown', 'csv', 'latex'], default='markdown')
    report.add_argument('--metric', default='coco_AP50', help='for detection; default: %(default)s')
    report.add_argument('--per-class', action=argparse.BooleanOptionalAction, help='default: up to 20 classes')

    threshold: dict[str, Any] = {'type': float, 'default': 0.3, 'metavar': 'T', 'help': 'for boxes; default: 0.3'}
    predict = command('predict', 'Run a checkpoint on images, folders or videos.')
    predict.add_argument('checkpoint', type=Path)
    predict.add_argument('inputs', nargs='+', type=Path, metavar='INPUT')
    predict.add_argument('-o', '--output', required=True, type=Path, metavar='DIR')
    predict.add_argument('--score-threshold', **threshold)
    predict.add_argument('--no-draw', dest='draw', action='store_false', help='write only predictions.json')
    predict.add_argument('--fp32', action='store_true', help='do not use bf16, even if the hardware has it')
    predict.add_argument('--device', help='such as cpu or cuda:1; default: a GPU if there is one')

    export = command('export', 'Write a checkpoint as ONNX, after checking ONNX Runtime against PyTorch.')
    export.add_argument('checkpoint', type=Path)
    export.add_argument('-o', '--output', required=True, type=Path, metavar='MODEL.onnx')
    export.add_argument('--score-threshold', **threshold)

    plot = command('plot', "Draw one of the papers' figures from a checkpoint.")
    plot.add_argument('kind', choices=_PLOTS, metavar='KIND', help='; '.join(map(': '.join, _PLOTS.items())))
    plot.add_argument('checkpoint', type=Path)
    plot.add_argument('inputs', nargs='+', type=Path, metavar='INPUT', help='images, or a folder for each domain')
    plot.add_argument('-o', '--output', required=True, type=Path, metavar='FIGURE.png')
    plot.add_argument('--count', type=int, metavar='N', help='images from each folder; default: a few, or 300 for tsne')
    plot.add_argument('--point', nargs=2, type=float, metavar=('X', 'Y'), help='for similarity; default: the centre')
    plot.add_argument('--against', type=Path, metavar='CHECKPOINT', help='for compare')
    plot.add_argument('--score-threshold', **threshold)

    profile = command('profile', "Print the parameters, multiply-adds, latency and memory of configs' models.")
    profile.add_argument('configs', nargs='+', type=Path, metavar='CONFIG')
    profile.add_argument('--size', nargs=2, type=int, metavar=('WIDTH', 'HEIGHT'), help="default: the test pipeline's")
    profile.add_argument('--batch', type=int, default=1, help='default: 1')
    profile.add_argument('--fast', action='store_true', help='time the mode that predict uses')
    profile.add_argument('--cfg-options', nargs='+', default=[], metavar='KEY=VALUE', help='as for mim')
    profile.add_argument('--format', dest='form', choices=['markdown', 'csv', 'latex'], default='markdown')
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(make_parser().parse_args(argv))
    name = arguments.pop('command').replace('-', '_')
    try:
        result = getattr(importlib.import_module(f'.apis.{name}', __package__), name)(**arguments)
    except (ValueError, OSError) as error:
        print(f'mmssm-da: {error}', file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:  # An install with --no-deps may lack what one command needs.
        print(f'mmssm-da: {error}. Install it with pip, as docs/install.md describes.', file=sys.stderr)
        return 1
    print(result)
    return int(getattr(result, 'failed', False))


def run() -> None:
    """The entry point. It owns the process, and so may quieten OpenMMLab and spare the collector its imports."""
    if not sys.warnoptions:
        warnings.simplefilter('ignore')
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()  # Python would otherwise walk every object again as it exits.
    sys.exit(status)
