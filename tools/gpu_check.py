"""Check and time everything that a GPU runs, offline, in under 8 minutes. It carries on past a part that fails.

Run it in a checkout, with the package installed or with the folder that `gather_gpu_kit.py` made. With no GPU it
rehearses every part on small shapes, and its timings mean nothing.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[1]
PRECISIONS = {
    'fp32': {'type': 'OptimWrapper'},
    'bf16': {'type': 'AmpOptimWrapper', 'dtype': 'bfloat16'},
    'fp16': {'type': 'AmpOptimWrapper', 'dtype': 'float16'},
}
# Steps of the demos' data, which need no download.
_SHORT = {
    'mmdet': """_base_ = 'mmssm_da::damamba/demo.py'
few = dict(reader=dict(count=32))
train_dataloader = dict(dataset=dict(source=few, target=few))
test_dataloader = dict(dataset=few)
model = dict(objectives=dict(teacher=dict(type='Teacher', thresholds=(1e-3, 1e-3), uncertain=1e-3)))
""",
    'mmpretrain': """_base_ = 'mmssm_da::dgmamba/demo.py'
train_dataloader = dict(sampler=dict(epoch_size=64))
custom_hooks = [dict(_base_.custom_hooks[0], start=0), dict(type='SWADHook')]
""",
}


def install(kit: Path, folder: Path) -> None:
    """Add the kit's wheels and this checkout in a folder of their own, for the processes that follow."""
    pip = [sys.executable, '-m', 'pip', 'install', '-q', '--no-index', '--no-deps', '--no-compile', '--target', folder]
    subprocess.run([*pip, *kit.glob('*.whl')], check=True)  # type: ignore[list-item]
    (folder / 'sitecustomize.py').write_text('import mmssm_da_compat\n')
    os.environ.update(PYTHONPATH=str(folder), MMSSM_DA_GOLDEN=str(kit.resolve() / 'golden'))
    subprocess.run([*pip, '--no-build-isolation', ROOT], check=True)  # type: ignore[list-item]


def run_part(name: str, commands: list[list[Any]], output: Path, deadline: float) -> dict[str, Any]:
    """Each line of output that is a JSON object becomes one of the `rows`."""
    start, log, status = time.monotonic(), output / f'{name.replace(" ", "_")}.log', 'passed'
    with log.open('w') as file:
        for command in commands:
            process = subprocess.Popen(
                [sys.executable, *map(str, command)], stdout=file, stderr=file, cwd=ROOT, start_new_session=True
            )
            try:
                status = 'failed' if process.wait(max(deadline - time.monotonic(), 0)) else 'passed'
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                status = 'out of time'
            if status != 'passed':
                break
    lines = log.read_text(errors='replace').splitlines()
    rows = [json.loads(line) for line in lines if line.startswith('{"')]
    print(f'{name}: {status}', flush=True)
    return {'part': name, 'status': status, 'seconds': round(time.monotonic() - start), 'rows': rows}


def short_run(package: str, precision: str, folder: Path) -> list[list[Any]]:
    config = folder / f'{package}_{precision}.py'
    config.write_text(f'{_SHORT[package]}train_cfg = dict(max_epochs=1)\noptim_wrapper = {PRECISIONS[precision]}\n')
    work = ['--work-dir', config.with_suffix('')]
    return [
        ['-m', 'mim', 'train', package, config, *work, *['--amp'] * (precision != 'fp32')],
        ['-m', 'mim', 'test', package, config, *work, '--checkpoint', config.with_suffix('') / 'epoch_1.pth'],
    ]


def table(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row if key != 'rows'))
    lines = [columns, ['---'] * len(columns), *([row.get(key, '') for key in columns] for row in rows)]
    return '\n'.join(f'| {" | ".join(map(str, line))} |' for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('-o', '--output', type=Path, default=Path('work_dirs/gpu_check'))
    parser.add_argument('--kit', type=Path, help='the folder that gather_gpu_kit.py made')
    parser.add_argument('--only', nargs='+', default=[''], help='run the parts whose names hold one of these words')
    parser.add_argument('--seconds', type=float, default=460, help='the time limit; default: %(default)s')
    args = parser.parse_args()
    deadline, output = time.monotonic() + args.seconds, args.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        if args.kit:
            install(args.kit, Path(temporary, 'site'))
        pytest = ['-m', 'pytest', '-q', '-p', 'no:cacheprovider']
        together: dict[str, Any] = {
            'kernel tests': [[*pytest, '-n', min(os.cpu_count() or 1, 4), 'tests/ops/test_triton.py']],
            'golden cases': [[*pytest, 'tests/test_golden.py']],
        } | {
            f'{package} {precision}': short_run(package, precision, Path(temporary))
            for package in _SHORT
            for precision in list(PRECISIONS)[: 2 + torch.cuda.is_available()]  # mmengine has no fp16 on CPU.
        }
        alone: dict[str, Any] = {
            'scan benchmark': [['tools/benchmark_gpu_scan.py']],
            'full-size steps': [['tools/benchmark_steps.py']],
            'scan tuning': [['tools/benchmark_gpu_scan.py', '--tune']],
        }
        results: list[dict[str, Any]] = []
        for parts, workers in ((together, max((os.cpu_count() or 1) // 2, 1)), (alone, 1)):
            with ThreadPoolExecutor(workers) as pool:
                names = [name for name in parts if any(word in name for word in args.only)]
                for future in [pool.submit(run_part, name, parts[name], output, deadline) for name in names]:
                    results.append(future.result())
                    (output / 'gpu_check.json').write_text(json.dumps(results, indent=1))
    text = '\n\n'.join([table(results), *(f'{x["part"]}\n\n{table(x["rows"])}' for x in results if x['rows'])])
    (output / 'gpu_check.md').write_text(text + '\n', encoding='utf-8')
    print(text)
    return int(any(result['status'] != 'passed' for result in results))


if __name__ == '__main__':
    sys.exit(main())
