"""The docs' examples run, and what they point to exists."""

import re
import shlex
from pathlib import Path

import cv2
import pytest
from helpers import ROOT, make_coco, make_runner, make_tree, save_image, write
from mmengine import Config
from mmengine.registry import MODELS

from mmssm_da.cli import main

PAGES = [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md')), *sorted(ROOT.glob('projects/*/README.md'))]


def examples(page):
    return re.findall(r'```python\n(.*?)```', (ROOT / 'docs' / page).read_text(), re.DOTALL)


@pytest.mark.parametrize('page', PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r'\]\((?!http)([^)#]+)', text)]
    paths = [ROOT / path for path in re.findall(r'\b(?:configs|tools|projects|tests)/[\w/]+\.py', text)]
    assert [path for path in links + paths if not path.exists()] == []


def test_the_scan_example():
    exec(examples('scan.md')[0], variables := {})
    assert variables['y'].isfinite().all()


@pytest.mark.xdist_group('trained')
def test_the_commands_on_a_checkpoint(checkpoints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ('day', 'night'):
        make_coco(Path(name), 3)
        write(f'work_dirs/{name}/best.pth', Path(checkpoints.detector).read_bytes())
    Path('configs').symlink_to(ROOT / 'configs')
    writer = cv2.VideoWriter('clip.mp4', cv2.VideoWriter.fourcc(*'mp4v'), 10, (64, 48))
    writer.write(cv2.imread(save_image('night.jpg')))
    writer.release()
    text = ''.join((ROOT / 'docs' / page).read_text() for page in ('deployment.md', 'inspecting.md'))
    commands = re.findall(r'^    mmssm-da ((?:predict|plot|profile) .*)', text, re.MULTILINE)
    lenient = [command + ' --score-threshold 0.01' * ('tsne' in command) for command in commands]
    assert [main(shlex.split(command)) for command in lenient] == [0] * 5
    exec(examples('deployment.md')[0], variables := {})
    assert len(variables['outcome'].predictions['images']) == 4


def test_the_own_data_commands_and_the_mixing_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_coco(Path('day'))
    make_coco(Path('night'), seed=50)
    make_tree(Path('tree'))
    commands = re.findall(r'^    mmssm-da (.*)', (ROOT / 'docs/own_data.md').read_text(), re.MULTILINE)
    assert [main(shlex.split(command)) for command in commands] == [0] * 4

    taught = write('taught.py', Path('night.py').read_text() + examples('../README.md')[0])
    assert list(MODELS.build(Config.fromfile(taught).model | {'oa_ssm': None}).objectives) == [
        'image',
        'instance',
        'teacher',
    ]

    model, data = examples('mixing.md')
    config = Config.fromfile(write('mixed.py', model.replace('mmssm_da::damamba/c2f.py', 'night.py')))
    assert MODELS.build(config.model).classes == ['car', 'person']
    config.update(work_dir='work', log_level='WARNING')
    config.train_dataloader = Config.fromstring(data, '.py').train_dataloader
    assert make_runner(config).train_dataloader.dataset.domain_sizes == [8, 8]
