"""``new-config`` and ``check-data``, from the command line to a trained model."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import NARROW, NARROW_VMAMBA, evaluate, make_coco, make_tree, python, save_image, train, voc_xml, write
from mmengine import Config
from mmengine.hub import get_config
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

from mmssm_da.cli import main
from mmssm_da.models.layers import text


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_coco(Path('day'), 12)
    for index in range(5):
        save_image(f'night/{index % 2}/{index}.JPG', seed=50 + index)


def train_and_test_elsewhere(file, monkeypatch, model):
    file = Path(file).absolute()
    monkeypatch.chdir(write('other/place/x', '').parent)
    config = Config.fromfile(file)
    quick = {f'{name}_dataloader': dict(num_workers=0) for name in ('train', 'val', 'test')}
    config.merge_from_dict(dict(quick, model=model, work_dir='work', log_level='WARNING', train_cfg=dict(max_epochs=1)))
    config.param_scheduler, config.train_dataloader.sampler.epoch_size = None, 4
    train(config)
    evaluate(config, str(next(Path('work').glob('best_*.pth'))))
    return json.loads(Path('work/results.json').read_text())


def test_with_no_target_labels_the_source_chooses_the_checkpoint(monkeypatch, capsys):
    assert main('new-config --source day --target night --size 64 --model resnet18 -o night.py'.split()) == 0  # noqa: SIM905
    assert '12 images and 24 boxes of 2 classes, read as COCO. Target: 5 images' in capsys.readouterr().out
    assert len(Path('night.py').read_text().splitlines()) < 25
    results = train_and_test_elsewhere('night.py', monkeypatch, dict(backbone=dict(pretrained=False)))
    assert (results['training']['images'], results['test']['images']) == ([10, 5], 2)
    assert results['selection'].startswith('best on ') and results['selection'].endswith('boxes.json (val part)')


def test_without_mmyolo_it_fine_tunes_a_stock_rtmdet(monkeypatch, capsys):
    monkeypatch.setattr('mmssm_da.apis.new_config.YOLO_WORLD_OBSTACLE', 'No mmyolo.')
    command = ['new-config', '--source', 'day', '--target', 'night', '--size', '64', '-o', 'night.py']
    assert main([*command, '--model', 'resnet18']) == 1
    assert 'but --model rtmdet can. No mmyolo.' in capsys.readouterr().err
    assert main(command) == 0

    with DefaultScope.overwrite_default_scope('mmdet'):
        stock = MODELS.build(get_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py').model)
    published = Path('coco.pth').absolute()
    torch.save({'state_dict': stock.state_dict() | {'data_preprocessor.mean': stock.data_preprocessor.mean}}, published)
    results = train_and_test_elsewhere('night.py', monkeypatch, dict(pretrained=str(published)))
    assert (results['training']['images'], results['test']['images']) == ([10, 5], 2)
    trained = torch.load('work/epoch_1.pth')['state_dict']
    assert torch.allclose(trained['backbone.stem.0.conv.weight'], stock.backbone.stem[0].conv.weight, atol=1e-3)


def test_a_missing_package_gets_a_message(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, 'mmssm_da.apis.export', raising=False)
    monkeypatch.setitem(sys.modules, 'onnx', None)
    assert main(['export', 'x.pth', '-o', 'x.onnx']) == 1
    assert 'onnx' in capsys.readouterr().err


def test_several_folders_odd_names_and_target_labels(monkeypatch):
    odd = ["it's {{ fileBasename }}", 'größe\\"']
    monkeypatch.setattr(text, 'run_clip', lambda texts: torch.randn(len(texts), 512))
    for folder in ('more {{$HOME}}', 'val'):
        save_image(f'{folder}/a.jpg', seed=len(folder) + 20)
        write(f'{folder}/a.xml', voc_xml([(name, 5, 5, 40, 40, 0) for name in odd]))
    assert (
        main(
            [
                'new-config',
                '--source',
                'day',
                'more {{$HOME}}',
                '--target',
                'night/0',
                '--target',
                'night/1',
                '--val',
                'val',
                '--size',
                '64',
                '--model',
                's',
                '-o',
                'x.py',
            ]
        )
        == 0
    )
    results = train_and_test_elsewhere('x.py', monkeypatch, dict(size=NARROW, pretrained=None))
    assert results['training']['images'] == [13, 5]
    assert set(results['metrics']['per_class']) == set(odd)
    assert results['selection'].startswith('oracle: best on')


@pytest.mark.parametrize(
    ('target', 'tested'), [([], ['art', 'photo', 'sketch']), (['--target', 'tree/photo'], ['photo'])]
)
def test_a_tree_gets_a_dgmamba_config(monkeypatch, target, tested):
    make_tree(Path('tree'))
    assert main(['new-config', '--source', 'tree', *target, '--size', '32', '-o', 'dg.py']) == 0
    assert main(['check-data', 'dg.py']) == 0
    model = dict(backbone=dict(arch=dict(NARROW_VMAMBA, _delete_=True), pretrained=None), head=dict(in_channels=128))
    assert list(train_and_test_elsewhere('dg.py', monkeypatch, model)['metrics']['per_domain']) == tested


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ('--source dya --target night -o x.py', 'dya: does not exist'),
        ('--source night --target night -o x.py', 'night: has no boxes in COCO JSON'),
        ('--source day --target empty -o x.py', 'empty: has no images'),
        ('--source day -o x.py', '--target'),
        ('--source day --target night -o mine.py', 'mine.py: exists'),
        ('--source day --target night --val odd -o x.py', "has the class 'tram'"),
    ],
)
def test_mistakes_get_a_message_and_lose_nothing(capsys, arguments, message):
    Path('empty').mkdir()
    write('mine.py', 'precious')
    make_coco(Path('odd'), 1, ['car', 'tram'])
    assert main(['new-config', *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert (Path('mine.py').read_text(), Path('x.py').exists()) == ('precious', False)


def test_check_data_counts_draws_and_lists_everything_at_once(capsys):
    make_coco(Path('val'), 3, seed=70)
    main(['new-config', '--source', 'day', '--target', 'night', '--val', 'val', '-o', 'x.py'])
    assert main(['check-data', 'x.py', '-o', 'sheet.png']) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ['(images)', '12', '5', '3'] in rows and ['car', '12', '-', '3'] in rows and ['No', 'problems.'] in rows
    assert Image.open('sheet.png').height > 3 * 288

    content = json.loads(Path('day/boxes.json').read_text())
    content['annotations'][0]['bbox'], content['annotations'][2]['bbox'] = [5, 5, 0, 9], [50, 5, 40, 9]
    content['categories'].append(dict(id=7, name='tram'))
    content['annotations'][4]['category_id'] = 7
    write('day/boxes.json', content)
    save_image('day/3.png', (32, 24))
    write('night/0/0.JPG', Path('night/0/0.JPG').read_bytes()[:900])
    Path('day/4.png').unlink()
    shutil.copy('day/5.png', 'val/0.png')
    assert main(['check-data', 'x.py']) == 1
    output = capsys.readouterr().out
    for expected in (
        '1 empty boxes',
        'leaves the 64 x 48 image',
        "the class 'tram'",
        '3.png: is 32 x 24',
        '0.JPG: is damaged',
        "image '4.png'",
        'also in the source set',
    ):
        assert expected in output
    assert '5 errors and 2 warnings' in output


def test_help_needs_no_torch():
    script = 'import sys, mmssm_da.cli; mmssm_da.cli.make_parser().format_help(); print("torch" in sys.modules)'
    assert python('-c', script).strip() == 'False'
