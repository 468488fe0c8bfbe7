"""The Triton kernels.

A program holds the (state, block of channels) tile of one image, route and group in registers, and walks tokens.
It reads a token's B and C once for the whole block, and finds the token's pixel itself, so nothing is reordered.
Tokens go in segments of ``SEGMENT``. Either one program walks them all, or each segment has its own:
then ``summarise`` and ``carry`` first find the state at which each begins.

Tensors are contiguous. With R routes and G groups:
    u, z, d_y: (batch, length, DIM)             delta: (batch, length, R, DIM)
    B, C: (batch, length, R, G, STATE)          packed: (R, STATE + 2, DIM), which is A, D and the bias
    edges, starts: (batch, R, segments, STATE, DIM)

No argument that depends on the image's size is specialised, so a new size compiles nothing.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_SIZES = ['length', 'width', 'parts', 'route_stride', 'block_stride']
_LOG2_E = constexpr(1.4426950408889634)


@triton.jit
def _locate(
    parts: tensor,
    DIM: constexpr,
    GROUPS: constexpr,
    ROUTES: constexpr,
    STATE: constexpr,
    BLOCK: constexpr,
    ROWS: constexpr,
) -> tuple:
    """Neighbouring programs share tokens, and so B and C in the cache."""
    BLOCKS: constexpr = (DIM // GROUPS + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    block, group, rest = program % BLOCKS, program // BLOCKS % GROUPS, program // (BLOCKS * GROUPS)
    part, route, image = rest % parts, rest // parts % ROUTES, (rest // parts // ROUTES).to(tl.int64)
    inside, n = block * BLOCK + tl.arange(0, BLOCK)[None, :], tl.arange(0, ROWS)[:, None]
    return image, route, part, group, block, group * (DIM // GROUPS) + inside, inside < DIM // GROUPS, n, n < STATE


@triton.jit
def _parameters(
    packed: tensor, route: tensor, d: tensor, in_d: tensor, n: tensor, in_n: tensor, DIM: constexpr, STATE: constexpr
) -> tuple:
    own = packed + route * (STATE + 2) * DIM + d
    A = tl.load(own + n * DIM, in_d & in_n, 0.0)
    return A, tl.load(own + STATE * DIM, in_d, 0.0), tl.load(own + (STATE + 1) * DIM, in_d, 0.0)


@triton.jit
def _pixel(t: tensor, image: tensor, route: tensor, length: tensor, width: tensor, ROUTES: constexpr) -> tensor:
    """``scan_routes``, as a 64-bit row of the batch."""
    if ROUTES > 1:
        t = tl.where(route >= ROUTES // 2, length - 1 - t, t)
    if ROUTES == 4:
        height = length // width
        t = tl.where(route % 2 == 1, t % height * width + t // height, t)
    return image * length + t


@triton.jit
def _read(pointer: tensor, mask: tensor) -> tensor:
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def _emit(pointer: tensor, value: tensor, mask: tensor, ROUTES: constexpr) -> None:
    """Routes add into zeros. If each has its own copy, nothing depends on their order."""
    if ROUTES == 1:
        tl.store(pointer, value, mask)
    else:
        tl.atomic_add(pointer, value, mask, sem='relaxed')


@triton.jit
def _step(raw: tensor, SOFTPLUS: constexpr) -> tensor:
    if SOFTPLUS:
        e = tl.exp(-tl.abs(raw))  # log(1 + e) would lose the digits of a small step.
        raw = tl.maximum(raw, 0.0) + tl.where(e < 0.05, e * (1 - e * (0.5 - e * (1 / 3 - e / 4))), tl.log(1 + e))
    return raw


@triton.jit
def _suppression(log_decay: tensor, decay: tensor, threshold: tensor, leak: tensor) -> tuple:
    """Where states are suppressed, and what their readout is multiplied by."""
    suppressed = log_decay <= threshold
    return suppressed, tl.where(suppressed, leak * decay, 1.0)


@triton.jit(do_not_specialize=_SIZES[:3])
def summarise(
    signal: tensor, delta: tensor, matrix: tensor, z: tensor, packed: tensor, edges: tensor, steps: tensor,
    length: tensor, width: tensor, parts: tensor, threshold: tensor, leak: tensor,
    DIM: constexpr, GROUPS: constexpr, ROUTES: constexpr, STATE: constexpr, BLOCK: constexpr, ROWS: constexpr,
    SEGMENT: constexpr, SOFTPLUS: constexpr, GATED: constexpr, SUPPRESS: constexpr, ADJOINT: constexpr,
) -> None:  # fmt: skip
    """Each segment's sum of steps, and the state that it would end with from zero; ``signal`` is u and ``matrix`` B.

    With ``ADJOINT`` they are d_y and C, and it gives the gradient that the segment alone sends to its first state.
    """
    image, route, part, group, _, d, in_d, n, in_n = _locate(parts, DIM, GROUPS, ROUTES, STATE, BLOCK, ROWS)
    A, _D, bias = _parameters(packed, route, d, in_d, n, in_n, DIM, STATE)
    edge, kept, total = tl.zeros_like(A), tl.zeros_like(A) + 1, tl.zeros_like(bias)
    for t in range(part * SEGMENT, tl.minimum((part + 1) * SEGMENT, length)):
        pixel = _pixel(t, image, route, length, width, ROUTES)
        row = pixel * ROUTES + route
        x = _read(signal + pixel * DIM + d, in_d)
        column = _read(matrix + (row * GROUPS + group) * STATE + n, in_n)
        step = _step(_read(delta + row * DIM + d, in_d) + bias, SOFTPLUS)
        log_decay = step * _LOG2_E * A
        decay = tl.exp2(log_decay)
        total += step
        if ADJOINT:
            if GATED:
                gate = _read(z + pixel * DIM + d, in_d)
                x *= gate * tl.sigmoid(gate)
            sent = x * column
            if SUPPRESS:
                sent *= _suppression(log_decay, decay, threshold, leak)[1]
            kept *= decay
            edge += kept * sent
        else:
            edge = decay * edge + step * x * column
    place = (image * ROUTES + route) * parts + part
    tl.store(edges + (place * STATE + n) * DIM + d, edge, in_d & in_n)
    tl.store(steps + place * DIM + d, total, in_d)


@triton.jit(do_not_specialize=['parts'])
def carry(
    packed: tensor, edges: tensor, steps: tensor, parts: tensor,
    DIM: constexpr, GROUPS: constexpr, ROUTES: constexpr, STATE: constexpr, BLOCK: constexpr, ROWS: constexpr,
    ADJOINT: constexpr,
) -> None:  # fmt: skip
    """Replace what each segment gives with what it receives from all before it, or with ``ADJOINT`` all after it."""
    image, route, _part, _group, _block, d, in_d, n, in_n = _locate(1, DIM, GROUPS, ROUTES, STATE, BLOCK, ROWS)
    A, _D, _bias = _parameters(packed, route, d, in_d, n, in_n, DIM, STATE)
    received = tl.zeros_like(A)
    for index in range(parts):
        place = (image * ROUTES + route) * parts + (parts - 1 - index if ADJOINT else index)
        tile = edges + (place * STATE + n) * DIM + d
        given, total = _read(tile, in_d & in_n), _read(steps + place * DIM + d, in_d)
        tl.debug_barrier()  # Another thread may hold a copy of an element, and must have read it.
        tl.store(tile, received, in_d & in_n)
        received = tl.exp2(total * _LOG2_E * A) * received + given


@triton.jit(do_not_specialize=_SIZES[:4])
def forward(
    u: tensor, delta: tensor, B: tensor, C: tensor, z: tensor, packed: tensor, starts: tensor,
    y: tensor, counts: tensor,
    length: tensor, width: tensor, parts: tensor, route_stride: tl.int64, threshold: tensor, leak: tensor,
    DIM: constexpr, GROUPS: constexpr, ROUTES: constexpr, STATE: constexpr, BLOCK: constexpr, ROWS: constexpr,
    SEGMENT: constexpr, SOFTPLUS: constexpr, GATED: constexpr, SUPPRESS: constexpr,
) -> None:  # fmt: skip
    """With one part it fills ``starts``; with more it reads them."""
    image, route, part, group, _, d, in_d, n, in_n = _locate(parts, DIM, GROUPS, ROUTES, STATE, BLOCK, ROWS)
    A, D, bias = _parameters(packed, route, d, in_d, n, in_n, DIM, STATE)
    segments = tl.cdiv(length, SEGMENT)
    own_starts = starts + ((image * ROUTES + route) * segments * STATE + n) * DIM + d
    state = _read(own_starts + part.to(tl.int64) * STATE * DIM, in_d & in_n & (parts > 1))
    count = tl.zeros_like(bias)
    for segment in range(part, part + segments // parts):
        tl.store(own_starts + tl.cast(segment, tl.int64) * STATE * DIM, state, in_d & in_n & (parts == 1))
        for t in range(segment * SEGMENT, tl.minimum((segment + 1) * SEGMENT, length)):
            pixel = _pixel(t, image, route, length, width, ROUTES)
            row = pixel * ROUTES + route
            column = (row * GROUPS + group) * STATE + n
            x = _read(u + pixel * DIM + d, in_d)
            step = _step(_read(delta + row * DIM + d, in_d) + bias, SOFTPLUS)
            log_decay = step * _LOG2_E * A
            decay = tl.exp2(log_decay)
            state = decay * state + step * x * _read(B + column, in_n)
            readout = state * _read(C + column, in_n)
            if SUPPRESS:
                suppressed, factor = _suppression(log_decay, decay, threshold, leak)
                readout *= factor
                count += tl.sum(suppressed.to(tl.float32), 0, keep_dims=True)
            out = tl.sum(readout, 0, keep_dims=True) + D * x
            if GATED:
                gate = _read(z + pixel * DIM + d, in_d)
                out *= gate * tl.sigmoid(gate)
            _emit(y + route * route_stride + pixel * DIM + d, out, in_d, ROUTES)
    if SUPPRESS:
        tl.store(counts + tl.program_id(0), tl.sum(count))


@triton.jit(do_not_specialize=_SIZES)
def backward(
    u: tensor, delta: tensor, B: tensor, C: tensor, z: tensor, packed: tensor, starts: tensor,
    d_y: tensor, edges: tensor, notes: tensor,
    d_u: tensor, d_delta: tensor, d_B: tensor, d_C: tensor, d_z: tensor, d_packed: tensor,
    length: tensor, width: tensor, parts: tensor, route_stride: tl.int64, block_stride: tl.int64,
    threshold: tensor, leak: tensor,
    DIM: constexpr, GROUPS: constexpr, ROUTES: constexpr, STATE: constexpr, BLOCK: constexpr, ROWS: constexpr,
    SEGMENT: constexpr, SOFTPLUS: constexpr, GATED: constexpr, SUPPRESS: constexpr,
) -> None:  # fmt: skip
    """Replays each segment forwards, then walks it backwards, and keeps no state in between.

    Split the state into what is carried in and what flows in, h = p + b, and its gradient into what the readout
    sends and what comes from later, g = q + r. The gradient of the log decay is w[t] = g[t] p[t], and
    w[t] - w[t + 1] = q[t] p[t] - r[t] b[t]. The replay knows the first product and the way back the second, so each
    keeps a running sum. ``notes``, shaped like delta, takes the replay's to the way back.
    """
    image, route, part, group, block, d, in_d, n, in_n = _locate(parts, DIM, GROUPS, ROUTES, STATE, BLOCK, ROWS)
    A, D, bias = _parameters(packed, route, d, in_d, n, in_n, DIM, STATE)
    segments, place = tl.cdiv(length, SEGMENT), (image * ROUTES + route) * parts + part
    later = _read(edges + (place * STATE + n) * DIM + d, in_d & in_n & (parts > 1))
    d_A, d_D, d_bias = tl.zeros_like(A), tl.zeros_like(D), tl.zeros_like(D)
    for index in range(segments // parts):
        segment = part + segments // parts - 1 - index
        first, end = segment * SEGMENT, tl.minimum((segment + 1) * SEGMENT, length)
        state = _read(starts + (((image * ROUTES + route) * segments + segment) * STATE + n) * DIM + d, in_d & in_n)
        elapsed, running = tl.zeros_like(D), tl.zeros_like(D)
        for t in range(first, end):
            pixel = _pixel(t, image, route, length, width, ROUTES)
            row = pixel * ROUTES + route
            column = (row * GROUPS + group) * STATE + n
            x, d_out = _read(u + pixel * DIM + d, in_d), _read(d_y + pixel * DIM + d, in_d)
            step = _step(_read(delta + row * DIM + d, in_d) + bias, SOFTPLUS)
            log_decay = step * _LOG2_E * A
            decay = tl.exp2(log_decay)
            carried = decay * state
            state = carried + step * x * _read(B + column, in_n)
            factor = 1.0
            if SUPPRESS:
                suppressed, factor = _suppression(log_decay, decay, threshold, leak)
            weights = factor * _read(C + column, in_n)
            if GATED:
                gate = _read(z + pixel * DIM + d, in_d)
                opening = tl.sigmoid(gate)
                out = tl.sum(weights * state, 0, keep_dims=True) + D * x
                d_gate = d_out * out * opening * (1 + gate * (1 - opening))
                _emit(d_z + route * route_stride + pixel * DIM + d, d_gate, in_d, ROUTES)
                d_out *= gate * opening
            d_column = tl.sum(d_out * factor * state, 1, keep_dims=True)
            tl.atomic_add(d_C + block * block_stride + column, d_column, in_n, sem='relaxed')
            d_D += d_out * x
            note = -running
            if SUPPRESS:  # The factor depends on the decay too.
                through_factor = tl.where(suppressed, d_out * weights * state, 0.0)
                note += tl.sum(A * through_factor, 0, keep_dims=True)
                d_A += step * through_factor
            tl.store(notes + row * DIM + d, note, in_d)
            product = d_out * weights * carried
            elapsed += step
            running += tl.sum(A * product, 0, keep_dims=True)
            d_A += elapsed * product

        running += tl.sum(A * later * state, 0, keep_dims=True)
        d_A += elapsed * later * state
        tl.debug_barrier()  # A note may be read by another thread than wrote it.
        for back in range(end - first):
            pixel = _pixel(end - 1 - back, image, route, length, width, ROUTES)
            row = pixel * ROUTES + route
            column = (row * GROUPS + group) * STATE + n
            x, d_out = _read(u + pixel * DIM + d, in_d), _read(d_y + pixel * DIM + d, in_d)
            if GATED:
                gate = _read(z + pixel * DIM + d, in_d)
                d_out *= gate * tl.sigmoid(gate)
            raw = _read(delta + row * DIM + d, in_d) + bias
            step = _step(raw, SOFTPLUS)
            log_decay = step * _LOG2_E * A
            decay = tl.exp2(log_decay)
            sent, inputs = d_out * _read(C + column, in_n), _read(B + column, in_n)
            if SUPPRESS:
                sent *= _suppression(log_decay, decay, threshold, leak)[1]
            product = later * (step * x) * inputs
            running -= tl.sum(A * product, 0, keep_dims=True)
            d_A -= elapsed * product
            elapsed -= step
            gradient = sent + later
            later = decay * gradient
            d_column = tl.sum(gradient * (step * x), 1, keep_dims=True)
            tl.atomic_add(d_B + block * block_stride + column, d_column, in_n, sem='relaxed')
            d_inflow = tl.sum(gradient * inputs, 0, keep_dims=True)
            d_step = _read(notes + row * DIM + d, in_d) + running + d_inflow * x
            if SOFTPLUS:
                d_step *= tl.sigmoid(raw)
            d_bias += d_step
            tl.debug_barrier()  # `notes` may be `d_delta` itself.
            tl.store(d_delta + row * DIM + d, d_step, in_d)
            _emit(d_u + route * route_stride + pixel * DIM + d, d_inflow * step + d_out * D, in_d, ROUTES)
    own = d_packed + place * (STATE + 2) * DIM + d
    tl.store(own + n * DIM, d_A, in_d & in_n)
    tl.store(own + STATE * DIM, d_D, in_d)
    tl.store(own + (STATE + 1) * DIM, d_bias, in_d)
