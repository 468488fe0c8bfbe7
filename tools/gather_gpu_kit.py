"""Gather what `gpu_check.py --kit` needs on an offline machine: OpenMMLab's wheels and the golden cases.

That machine should have Python 3.12, torch 2.11, torchvision, timm, Triton, Numba, OpenCV, pytest with xdist,
hypothesis, and the usual scientific packages.
"""

import argparse
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 60e6
# At the versions that are installed here.
PACKAGES = [
    'addict', 'mmcv-lite', 'mmdet', 'mmengine', 'mmpretrain', 'mmyolo', 'model-index', 'openmim', 'ordered-set',
    'platformdirs', 'prettytable', 'pycocotools', 'setuptools', 'shapely', 'termcolor', 'terminaltables', 'wcwidth',
    'yapf', 'importlib-metadata', 'lazy-importer', 'mat4py',
]  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('-o', '--output', type=Path, default=Path('work_dirs/gpu_kit'))
    parser.add_argument('--python-version', default='3.12')
    parser.add_argument(
        '--mamba-ssm', type=Path, metavar='WHEEL', help='a wheel built for that machine, to compare with'
    )
    args = parser.parse_args()
    if args.output.exists() and any(args.output.iterdir()):
        sys.exit(f'{args.output} is not empty.')
    shared = Path(os.environ.get('MMSSM_DA_SHARED', ROOT.parent / 'shared'))
    shutil.copytree(os.environ.get('MMSSM_DA_GOLDEN', shared / 'golden'), args.output / 'golden')
    pip = [sys.executable, '-m', 'pip', '-q']
    platforms = [f'--platform=manylinux{tag}_x86_64' for tag in ('_2_28', '_2_17', '2014')]
    target = ['--only-binary=:all:', f'--python-version={args.python_version}', *platforms]
    pins = [f'{name}=={version(name)}' for name in PACKAGES]
    subprocess.run([*pip, 'download', '--no-deps', *target, '-d', args.output, *pins], check=True)
    if args.mamba_ssm:
        shutil.copy(args.mamba_ssm, args.output)
    size = sum(path.stat().st_size for path in args.output.rglob('*') if path.is_file())
    print(f'{args.output} has {size / 1e6:.1f} MB. There, run: python tools/gpu_check.py --kit {args.output}')
    if size > LIMIT:
        sys.exit(f'That is over the limit of {LIMIT / 1e6:.0f} MB.')


if __name__ == '__main__':
    main()
