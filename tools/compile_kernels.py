"""Compile the Triton kernels for sm_80 and sm_90, with no GPU, and report their registers and spills.

The launches are those that the op itself makes. Each is repeated at several image sizes, and `variants` counts the
distinct binaries that Triton would build for them.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import triton
from tabulate import tabulate
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, create_function_from_signature

from mmssm_da.ops import backends, four_way_scan, selective_scan
from mmssm_da.ops.gpu import triton_scan

# (four-way, channels, state, dtype, alpha)
CASES = [(False, 256, 16, torch.bfloat16, 0.0), (True, 192, 1, torch.float32, 0.25)]
MORE_CASES = [
    (False, 512, 16, torch.float32, 0.0),
    (True, 384, 16, torch.float16, 0.25),
    (False, 40, 256, torch.float32, 0.0),
]
SIZES = [(16, 16), (1, 97), (97, 1), (33, 47)]


def launch(case: tuple, height: int, width: int) -> None:
    four_way, dim, state, dtype, alpha = case

    def maps(*shape: int) -> torch.Tensor:
        return torch.zeros(2, height, width, *shape, dtype=dtype, requires_grad=True)

    if four_way:
        A = torch.zeros(4 * dim, state)
        y = four_way_scan(maps(dim), maps(4, dim), A, maps(4, state), maps(4, state), alpha=alpha)[0]
    else:
        u, delta, z, B, C = (maps(size).flatten(1, 2).mT for size in (dim, dim, dim, state, state))
        y = selective_scan(u, delta, torch.zeros(dim, state), B, C, z=z, delta_softplus=True)
    y.backward(y.detach())


def compile_case(case: tuple, arch: int) -> list[dict[str, Any]]:
    target = GPUTarget('cuda', arch, 32)
    backend, variants = triton.compiler.make_backend(target), defaultdict(dict)  # type: ignore[var-annotated]

    def record(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> None:
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, specialisation, rest = bind(*args, **options)
        packed = kernel._pack_args(backend, options, bound, specialisation, rest)
        variants[kernel, options.get('ADJOINT', False)][str(specialisation)] = packed

    with patch.object(JITFunction, 'run', record), patch.dict(backends.BACKENDS, numba=triton_scan):
        for size in SIZES:
            launch(case, *size)
    rows = []
    for (kernel, adjoint), built in variants.items():
        options, *source = next(iter(built.values()))
        binary = triton.compile(triton.compiler.ASTSource(kernel, *source), target, vars(options))
        names = {'case': ' '.join(map(str, case)), 'arch': arch, 'kernel': kernel.__name__, 'adjoint': adjoint}
        rows.append(names | resources(binary.asm['cubin']) | {'variants': len(built)})
    return rows


def resources(cubin: bytes) -> dict[str, int]:
    """Spilled registers go to the stack, which these kernels have no other use for."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, 'kernel.cubin')).write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, '--dump-resource-usage', path], text=True)
    found = {name: int(count) for name, count in re.findall(r'(\w+):(\d+)', usage)}
    return {'registers': found['REG'], 'spilled_bytes': found['STACK'] + found['LOCAL']}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--quick', action='store_true', help="only the two methods' default shapes")
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    cases = CASES if args.quick else CASES + MORE_CASES
    rows = [row for case in cases for arch in (80, 90) for row in compile_case(case, arch)]
    print(json.dumps(rows) if args.json else tabulate(rows, 'keys', 'github'))


if __name__ == '__main__':
    main()
