"""Tables from records."""

import csv

import pytest
from helpers import ROOT, write

from mmssm_da.apis.report import report

DOMAINS = ['art', 'photo']


def accuracy(folder, method, target, seed, score):
    sources = [name for name in DOMAINS if name != target]
    record = dict(format_version=1, method=method, seed=seed, selection=f'best on source validation ({sources})')
    record |= dict(training=dict(domains=sources), test=dict(domains=[target], target=target))
    return write(folder / f'{method}{target}{seed}.json', record | dict(metrics=dict(accuracy=score)))


def boxes(path, score, name='car', **fields):
    metrics = dict(coco_AP50=score, per_class={name: dict(coco_AP50=score + 1)})
    record = dict(format_version=1, seed=0, selection='last step', training={}, test=dict(protocol='fog'))
    return write(path, record | dict(metrics=metrics, **fields))


def test_mean_and_error_by_domain_and_an_unfinished_seed(tmp_path):
    for row in [('art', 0, 50.0), ('photo', 0, 70.0), ('art', 1, 54.0), ('photo', 1, 78.0), ('art', 2, 52.0)]:
        accuracy(tmp_path, 'ours', *row)
    accuracy(tmp_path, 'plain', 'photo', 0, 60.0)
    assert report([tmp_path]).splitlines()[2:] == [
        '| Method | Selection | Seeds | art | photo | Average |',
        '|---|---|---|---|---|---|',
        '| ours | best on source validation | 2 | 52.0 ± 0.9 | 74.0 ± 2.8 | 63.0 ± 2.1 |',
        '| plain | best on source validation | 0 | - | 60.0 | - |',
    ]


def test_rules_and_test_sets_are_never_pooled(tmp_path):
    boxes(tmp_path / 'a.json', 10.0, method='m')
    boxes(tmp_path / 'b.json', 20.0, method='m', selection='oracle: best on fog', seed=1)
    boxes(tmp_path / 'c.json', 30.0, method='m', test=dict(protocol='night'))
    rows = [line for line in report([tmp_path]).splitlines() if line.startswith('| m ')]
    assert [row.split(' | ')[1:4] for row in rows] == [
        ['last step', '1', '11.0'],
        ['oracle: best on fog', '1', '21.0'],
        ['last step', '1', '31.0'],
    ]
    boxes(tmp_path / 'd.json', 11.0, method='m')
    with pytest.raises(ValueError, match='two different results for seed 0'):
        report([tmp_path])


def test_names_stay_text(tmp_path):
    run = boxes(tmp_path / '=a_b|<i>%/results.json', 10.0, name='*\n&').parent
    assert r'| =a_b\|\<i\>% | last step | 1 | 11.0 | 10.0 |' in report([run])
    assert r'| \* \& |' in report([run])
    assert list(csv.reader(report([run], 'csv').splitlines(keepends=True)))[1][1] == "'=a_b|<i>%"
    latex = report([run], 'latex')
    assert r'=a\_b' in latex
    assert r'\%' in latex
    assert r'* \&' in latex


@pytest.mark.parametrize(
    ('content', 'message'), [('{', 'not valid JSON'), ('[]', 'not the record'), (None, 'format version 2')]
)
def test_bad_records(tmp_path, content, message):
    write(tmp_path / 'x.json', content) if content else boxes(tmp_path / 'x.json', 1.0, format_version=2)
    with pytest.raises(ValueError, match=f'x.json.*{message}'):
        report([tmp_path])


@pytest.mark.parametrize('name', ['photo2art', 'pacs'])
def test_the_manual_has_the_tables_of_the_committed_records(name):
    assert report([ROOT / 'results' / name]) in (ROOT / 'docs/results.md').read_text()
