"""Tables of mean and standard error, as a pure function of records."""

import csv
import io
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

Record = Mapping[str, Any]
_MISSING = '-'


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def make_tables(records: Sequence[Record], metric: str, per_class: bool) -> list[Table]:
    """One table for each benchmark, with a row for each method and selection rule."""
    benchmarks: dict[tuple, dict[tuple[str, str], list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        # Domain generalization is one benchmark over all its targets.
        domains = {*record['training'].get('domains', ()), *record['test'].get('domains', ())}
        key = ('Accuracy', ', '.join(sorted(domains))) if domains else (metric, record['test']['protocol'])
        benchmarks[key][record['method'], _rule(record)].append(record)
    return [
        _table(f'{name} on {data}', rows, metric, per_class, by_domain=name == 'Accuracy')
        for (name, data), rows in benchmarks.items()
    ]


def _rule(record: Record) -> str:
    """The selection rule, without the names of the domains or the files."""
    return record['selection'].partition(' (')[0] if 'domains' in record['training'] else record['selection']


def _table(
    title: str, methods: Mapping[tuple[str, str], Sequence[Record]], metric: str, per_class: bool, by_domain: bool
) -> Table:
    scores: dict[tuple[str, str], dict[str, dict[int, float]]] = {}
    for key, records in methods.items():
        scores[key] = defaultdict(dict)
        for record in records:
            for column, score in _scores(record, metric, per_class, by_domain):
                if scores[key][column].setdefault(record['seed'], score) != score:
                    raise ValueError(f'{key[0]} has two different results for seed {record["seed"]}. Remove one.')
    columns = list(dict.fromkeys(column for row in scores.values() for column in row))
    if by_domain:  # A target that has no run yet must still keep the average from being taken.
        held_out = (record for records in methods.values() for record in records if record['test']['target'])
        columns = sorted({*columns, *(domain for record in held_out for domain in record['training']['domains'])})
    else:
        columns.sort(key=lambda column: column == f' {metric}')
    rows = []
    for (method, rule), row in scores.items():
        cells = [_mean_and_error(row[column].values()) for column in columns]
        # A seed counts towards the average only once it has every target.
        seeds = set.intersection(*(set(row[column]) for column in (columns if by_domain else columns[-1:])))
        if by_domain:
            cells.append(_mean_and_error(statistics.fmean(row[column][seed] for column in columns) for seed in seeds))
        rows.append([method + _hss_mark(methods[method, rule]), rule, str(len(seeds)), *cells])
    return Table(title, ['Method', 'Selection', 'Seeds', *map(str.strip, columns), *['Average'] * by_domain], rows)


def _scores(record: Record, metric: str, per_class: bool, by_domain: bool) -> list[tuple[str, float]]:
    metrics = record['metrics']
    if by_domain:
        return [(record['test']['target'] or 'validation', metrics['accuracy'])]
    if not isinstance(metrics.get(metric), float):
        numbers = ', '.join(name for name, value in metrics.items() if isinstance(value, float))
        raise ValueError(f'{record["method"]} has no metric {metric!r}. Choose with --metric from: {numbers}.')
    classes = metrics.get('per_class', {}) if per_class else {}
    # The space keeps the overall score apart from a class of the same name.
    return [*((name, forms[metric]) for name, forms in classes.items()), (f' {metric}', metrics[metric])]


def _hss_mark(records: Sequence[Record]) -> str:
    idle = sum(record.get('suppressed') == 0 for record in records)
    return f' (HSS never fired in {idle} of {len(records)} runs)' if idle else ''


def _mean_and_error(scores: Iterable[float]) -> str:
    """The error is DomainBed's: the population standard deviation over the square root of the count."""
    values = list(scores)
    if not values:
        return _MISSING
    mean = f'{statistics.fmean(values):.1f}'
    return f'{mean} ± {statistics.pstdev(values) / math.sqrt(len(values)):.1f}' if len(values) > 1 else mean


def render(table: Table, form: str) -> str:
    """Names stay text: none can become markup, a command or a spreadsheet's formula."""
    cells = [table.header, *table.rows]
    if form == 'csv':
        text = io.StringIO()
        csv.writer(text, lineterminator='\n').writerows(
            [f"'{cell}" if cell != _MISSING and re.match(r'\s*[-=+@]', cell) else cell for cell in row]
            for row in [['Benchmark', *table.header], *([table.title, *row] for row in table.rows)]
        )
        return text.getvalue().rstrip()
    title = ' '.join(table.title.split())
    header, *rows = [[' '.join(cell.split()) for cell in row] for row in cells]
    if form == 'latex':
        body = tabulate(rows, header, 'latex_booktabs', disable_numparse=True).replace('±', r'$\pm$')
        return f'% {title}\n{body}'
    lines = [f'| {" | ".join(map(_markdown, row))} |' for row in (header, *rows)]
    return '\n'.join([_markdown(title), '', lines[0], '|---' * len(header) + '|', *lines[1:]])


def _markdown(text: str) -> str:
    """An underscore inside a word is no emphasis."""
    return re.sub(r'[\\`*|<>\[\]&~$#]|(?<![^\W_])_|_(?![^\W_])', r'\\\g<0>', text)
