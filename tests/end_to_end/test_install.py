"""Each way of installing gives a working ``mim train`` and ``mim test`` outside the checkout."""

import json
import shutil
import subprocess
import sysconfig
import venv

import pytest
from helpers import ROOT, python, save_image, write

CONFIG = """\
_base_ = 'mmssm_da::damamba/demo.py'
few = dict(reader=dict(count=8))
train_dataloader = dict(dataset=dict(source=few, target=few))
test_dataloader = dict(dataset=few)
train_cfg = dict(max_epochs=1)
"""


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / 'checkout'
    for name in ('mmssm_da', 'mmssm_da_compat', 'configs'):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns('.mim', '__pycache__'))
    for name in ('pyproject.toml', 'setup.py', 'MANIFEST.in', 'README.md', 'model-index.yml', 'mmssm_da_compat.pth'):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize('way', ['wheel', 'git', 'editable'])
def test_install(tmp_path, checkout, way):
    # The new environment borrows this one's dependencies, but none of its start-up hooks.
    venv.create(tmp_path / 'env', symlinks=True)
    write(next((tmp_path / 'env').glob('lib/*/site-packages')) / 'zz_dependencies.pth', sysconfig.get_path('purelib'))
    work = write(tmp_path / 'elsewhere/mine.py', CONFIG).parent

    def run(*arguments):
        return python(*arguments, executable=tmp_path / 'env/bin/python', cwd=work)

    if way == 'wheel':
        python('-m', 'build', '--no-isolation', '--outdir', tmp_path / 'dist', checkout)  # From the sdist.
        source = list((tmp_path / 'dist').glob('*-py3-none-any.whl'))
    elif way == 'git':
        for command in (
            ['init'],
            ['add', '.'],
            ['-c', 'user.name=Test', '-c', 'user.email=test@example.com', 'commit', '-m', 'Test'],
        ):
            subprocess.run(['git', *command], cwd=checkout, check=True, capture_output=True)
        source = [f'git+file://{checkout}']
    else:
        source = ['--editable', checkout]
    run('-m', 'pip', 'install', '--no-index', '--no-deps', '--no-build-isolation', '--ignore-installed', *source)
    if way != 'editable':
        shutil.rmtree(checkout)

    assert str(tmp_path) in run('-c', 'import mmssm_da; print(mmssm_da.__file__)')
    assert 'new-config' in run(tmp_path / 'env/bin/mmssm-da', '--help')
    run('-m', 'mim', 'train', 'mmdet', 'mine.py')
    run('-m', 'mim', 'test', 'mmdet', 'mine.py', '--checkpoint', 'work_dirs/mine/epoch_1.pth')
    assert json.loads((work / 'work_dirs/mine/results.json').read_text())['test']['images'] == 8
    if way == 'wheel':
        run(
            tmp_path / 'env/bin/mmssm-da',
            'predict',
            'work_dirs/mine/selected.pth',
            save_image(work / 'x.png'),
            '-o',
            '.',
        )
        assert (work / 'drawn/x.png.jpg').exists()
