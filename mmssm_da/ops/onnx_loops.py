"""The loops of the exported scan, in ONNX Script. Each makes a step's terms in its body, where they stay in the cache.

ONNX Script takes a nested function's return type for the outer one's, so the bodies have none.
"""
# mypy: allow-untyped-defs
# ruff: noqa: ANN202

from typing import Any

from onnxscript import FLOAT, graph, script
from onnxscript import opset18 as op

_Floats: Any = FLOAT[...]  # of any shape


@script()
def by_token(A: _Floats, step: _Floats, drive: _Floats, B: _Floats, C: _Floats) -> _Floats:
    """The inputs are (length, batch, ...) and broadcast to A's (..., state, dim), but C is (..., 1, state)."""

    @graph()
    def token(state: _Floats, step_t: _Floats, drive_t: _Floats, B_t: _Floats, C_t: _Floats):
        after = op.Exp(step_t * A) * state + B_t * drive_t
        return after, op.MatMul(C_t, after)

    start = op.ConstantOfShape(op.Concat(op.Shape(step, start=1, end=2), op.Shape(A), axis=0))
    _last, outputs = op.Scan(start, step, drive, B, C, body=token, num_scan_inputs=4)
    return outputs


@script()
def by_line(A: _Floats, raw: _Floats, u: _Floats, B: _Floats, C: _Floats, alpha: _Floats, leak: _Floats) -> _Floats:
    """The inputs are (places in a line, lines, batch, ...). It returns the readout of each state.

    Every line is scanned from zero, and a second loop finds the state that each really starts with. A state whose decay
    is at most ``alpha`` is read out times ``leak`` times that decay.
    """

    @graph()
    def place(state: _Floats, kept: _Floats, raw_t: _Floats, u_t: _Floats, B_t: _Floats, C_t: _Floats):
        step = op.Max(op.Log(op.Exp(op.Min(raw_t, 20.0)) + 1.0), raw_t)
        decay = op.Exp(step * A)
        after = decay * state + step * u_t * B_t
        still_kept = kept * decay
        weight = op.Max(op.Cast(decay > alpha, to=1), decay * leak) * C_t
        return after, still_kept, after * weight, still_kept * weight

    @graph()
    def line(start: _Floats, line_end: _Floats, line_kept: _Floats):
        return line_kept * start + line_end, op.Identity(start)

    zeros = op.ConstantOfShape(op.Concat(op.Shape(raw, start=1, end=3), op.Shape(A), axis=0))
    ends, shares, from_zero, reach = op.Scan(zeros, zeros + 1.0, raw, u, B, C, body=place, num_scan_inputs=4)
    first = op.ConstantOfShape(op.Shape(zeros, start=1))
    _last, starts = op.Scan(first, ends, shares, body=line, num_scan_inputs=2)
    return from_zero + reach * starts
