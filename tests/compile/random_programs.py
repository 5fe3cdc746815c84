"""Random programs of torch operations, with broadcasting, strides, aliasing and writes in place.

A program is a list of lines. Each takes tensors from a pool and adds its result to the pool. The
numbers are small multiples of a quarter, NaN and infinities, so ties are common, and the exact
operations round nothing. An operation that does round only ends a chain: fed into a comparison,
its last digit would decide the result.
"""

import math

import torch
from torch.nn import functional as F

SIZES = 1, 1, 2, 3, 4, 5, 8, 9, 17, 33
DTYPES = (torch.float32,) * 5 + (torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
aten = torch.ops.aten

# Each takes three tensors, an axis of the first, and a small whole number.
VIEWS = {
    "transpose": lambda a, b, c, dim, n: a.transpose(dim, -1),
    "slice": lambda a, b, c, dim, n: a.transpose(dim, 0)[n % 2 :: 1 + n // 2].transpose(dim, 0),
    "shorten": lambda a, b, c, dim, n: a.narrow(dim, 0, a.shape[dim] - 1),
    "select": lambda a, b, c, dim, n: a.select(dim, n - 1),
    "unsqueeze": lambda a, b, c, dim, n: a.unsqueeze(dim),
    "expand": lambda a, b, c, dim, n: a.expand(n + 1, *a.shape),
    "flatten": lambda a, b, c, dim, n: a.reshape(-1),
    "reshape": lambda a, b, c, dim, n: a.reshape(a.shape[::-1]),
    "diagonal": lambda a, b, c, dim, n: a.diagonal(),
    "windows": lambda a, b, c, dim, n: a.unfold(dim, 2, 1 + n % 2),
}
EXACT = {
    "add": lambda a, b, c, dim, n: torch.add(a, b, alpha=n - 1),
    "sub": lambda a, b, c, dim, n: a - b,
    "rsub": lambda a, b, c, dim, n: n - a,
    "mul": lambda a, b, c, dim, n: a * b,
    "scale": lambda a, b, c, dim, n: a * (n / 2),
    "neg abs": lambda a, b, c, dim, n: -a + b.abs(),
    "sign": lambda a, b, c, dim, n: a.sign(),
    "power": lambda a, b, c, dim, n: a ** (n % 3),
    "remainder": lambda a, b, c, dim, n: a.clamp(-9, 9).nan_to_num().long() % (2 * n - 3),
    "tensor remainder": lambda a, b, c, dim, n: (places(a, 7) - 3) % (2 * places(b, 4) - 3),
    "floor divide": lambda a, b, c, dim, n: a.clamp(-9, 9).nan_to_num().long() // (2 * n - 1),
    "round": lambda a, b, c, dim, n: (torch.round, torch.floor, torch.ceil, torch.trunc)[n](a),
    "maximum": lambda a, b, c, dim, n: (torch.maximum, torch.minimum)[n % 2](a, b),
    "clamp": lambda a, b, c, dim, n: a.clamp(-1, n) if n else a.clamp(b, c),
    "relu": lambda a, b, c, dim, n: aten.threshold_backward(b, a, 0) if n else a.relu(),
    "compare": lambda a, b, c, dim, n: (torch.eq, torch.ne, torch.lt, torch.ge)[n](a, b),
    "compare number": lambda a, b, c, dim, n: (a > n / 2) | (a <= -n) | a.isnan(),
    "logic": lambda a, b, c, dim, n: a.logical_and(b).logical_or(c.logical_not()),
    "bits": lambda a, b, c, dim, n: (a & b) ^ ~c,
    "where": lambda a, b, c, dim, n: torch.where(c > 0, a, b),
    "masked fill": lambda a, b, c, dim, n: a.masked_fill(b < 0, n),
    "cast": lambda a, b, c, dim, n: a.to((torch.float32, torch.float64, torch.bool, torch.half)[n]),
    "to whole": lambda a, b, c, dim, n: torch.where(a.abs() < 99, a, 0).to(DTYPES[6 + n % 2]),
    "clone": lambda a, b, c, dim, n: a.contiguous() if n else a.clone(),
    "full": lambda a, b, c, dim, n: (torch.zeros_like(a), torch.full_like(a, n))[n % 2],
    "arange": lambda a, b, c, dim, n: a + torch.arange(n, n + 2 * a.shape[-1], 2),
    "cat": lambda a, b, c, dim, n: torch.cat([a, b.expand_as(a).narrow(dim, 0, 1), a], dim),
    "stack": lambda a, b, c, dim, n: torch.stack([a, b.expand_as(a)], dim - n % 2),
    "pad": lambda a, b, c, dim, n: aten.select_backward(a, [3, *a.shape], 0, n - 1),
    "sum": lambda a, b, c, dim, n: a.sum(dim, keepdim=n == 1) if n else a.sum(),
    "amax": lambda a, b, c, dim, n: (a.amax(dim), a.amin((0, -1)), a.max(), a.min())[n],
    "argmax": lambda a, b, c, dim, n: (a.argmax(dim), a.argmin(dim), a.argmax(), a.max(dim)[1])[n],
    "any": lambda a, b, c, dim, n: (a.any(dim), a.all(dim), a.any(), a.all())[n],
    "product": lambda a, b, c, dim, n: a @ (b.transpose(-1, -2) if n % 2 else b),
    "gram": lambda a, b, c, dim, n: a.transpose(-1, -2) @ a,
    "addmm": lambda a, b, c, dim, n: torch.addmm(c, a, b.t(), beta=n % 3, alpha=n + 1),
    "index": lambda a, b, c, dim, n: a[(slice(None),) * dim + (places(b, a.shape[dim]) - n % 2,)],
    "index two": lambda a, b, c, dim, n: a[places(b, len(a)), ..., places(c, a.shape[-1])],
    "index select": lambda a, b, c, dim, n: a.index_select(dim, places(b, a.shape[dim]).flatten()),
    "gather": lambda a, b, c, dim, n: a.gather(dim, places(b, a.shape[dim])),
    "scatter add": lambda a, b, c, dim, n: a.scatter_add(dim, places(b, a.shape[dim]), c),
    "scatter": lambda a, b, c, dim, n: a.scatter(dim, places(b, a.shape[dim]), n),
    "sort": lambda a, b, c, dim, n: a.sort(dim)[0],  # these two stay torch calls
    "cumsum": lambda a, b, c, dim, n: a.cumsum(dim),
}
IN_PLACE = {
    "add_": lambda a, b, c, dim, n: a.add_(b * n),
    "mul_": lambda a, b, c, dim, n: a.mul_(n - 1),
    "copy_": lambda a, b, c, dim, n: a.copy_(b * 1 if n else b.clone()),
    "turn_": lambda a, b, c, dim, n: a.copy_(a.transpose(0, -1) + 1),
    "shift_": lambda a, b, c, dim, n: a[1:].copy_(a[:-1] * 2),
    "shuffle_": lambda a, b, c, dim, n: a.copy_(a[places(a, len(a)).flatten()[: len(a)]]),
    "fill_": lambda a, b, c, dim, n: a.fill_(n) if n else a.zero_(),
    "masked_fill_": lambda a, b, c, dim, n: a.masked_fill_(b > 0, n),
    "clamp_": lambda a, b, c, dim, n: a.clamp_(max=n),
    "index_put_": lambda a, b, c, dim, n: a.index_put_([places(b, len(a))], c * 1, accumulate=True),
    "cumsum_": lambda a, b, c, dim, n: a.cumsum_(dim),
}
ROUNDING = {
    "div": lambda a, b, c, dim, n: a / (b + 0.125),
    "sqrt": lambda a, b, c, dim, n: (a + 0.125).rsqrt() if n % 2 else a.sqrt(),
    "exp": lambda a, b, c, dim, n: (torch.exp, torch.expm1, torch.log, torch.log1p)[n](a),
    "tanh": lambda a, b, c, dim, n: (torch.tanh, torch.sigmoid, F.softplus, F.elu)[n](a),
    "mean": lambda a, b, c, dim, n: a.mean(dim) if n else a.mean(),
    "norm": lambda a, b, c, dim, n: torch.linalg.vector_norm(a, dim=dim),
    "softmax": lambda a, b, c, dim, n: (F.softmax, F.log_softmax)[n % 2](a, dim),
}
LINES = {**VIEWS, **EXACT, **IN_PLACE, **ROUNDING}


def places(values, size):
    """Valid indices that follow from the values."""
    values = torch.atleast_1d(values)  # torch would read a lone index back to Python
    return ((values > 0) * 3 + (values < -1) * 2 + (values == 1)) % size


def random_inputs(rng):
    """Tensors whose shapes mostly broadcast together."""
    shape = [rng.choice(SIZES) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.3:
        shape[0] = shape[-1] if rng.random() < 0.85 else 0
    generator, inputs = torch.Generator().manual_seed(rng.getrandbits(32)), []
    for number in range(4):
        own = [1 if rng.random() < 0.2 else size for size in shape[rng.choice((0, 0, 0, 1, 3)) :]]
        values = torch.randint(-8, 9, own if number else shape, generator=generator)
        dtype = rng.choice(DTYPES)
        values = (values / 4 if dtype.is_floating_point else values).to(dtype)
        if dtype.is_floating_point and values.numel() and rng.random() < 0.3:
            for special in rng.choices((math.nan, math.inf, -math.inf), k=2):
                values.view(-1)[rng.randrange(values.numel())] = special
        inputs.append(values)
    return inputs


def random_program(rng, inputs, length):
    """Lines that eager torch accepts, found by trying them, and a function that runs them."""
    lines, pool = [], [tensor.clone() for tensor in inputs]
    for _ in range(20 * length):
        name = rng.choice(list(LINES))
        recent = range(max(0, len(pool) - 3), len(pool))  # so that chains form, which get fused
        operands = [rng.choice(recent if rng.random() < 0.6 else range(len(pool))) for _ in "abc"]
        line = name, operands, rng.randrange(max(pool[operands[0]].dim(), 1)), rng.randrange(4)
        if len(lines) < length and _is_well_defined(line, pool):
            lines.append(line)
            _run(line, pool)
    shown = [rng.random() < 0.3 for _ in pool]

    def function(*tensors):
        pool = list(tensors)
        rounded = [result for line in lines if (result := _run(line, pool)) is not None]
        return [*rounded, pool[-1], *(t for t, show in zip(pool, shown, strict=True) if show)]

    return lines, function


def _run(line, pool):
    name, operands, dim, n = line
    result = LINES[name](*(pool[operand] for operand in operands), dim, n)
    if name in ROUNDING:
        return result
    pool.append(result)
    return None


def _is_well_defined(line, pool):
    name, operands, dim, n = line
    first = pool[operands[0]]
    if name in IN_PLACE and _overlaps_itself(first):
        return False
    try:
        result = LINES[name](*(pool[operand].clone() for operand in operands), dim, n)
        if name in VIEWS:
            LINES[name](*(pool[operand] for operand in operands), dim, n)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return False
    if result.numel() > 20_000 or result.dim() > 4:
        return False
    # Larger or finer numbers would make sums and products round.
    finite = result.double().nan_to_num(0, 0, 0)
    return name in ROUNDING or bool(((finite.abs() <= 256) & (finite * 16 % 1 == 0)).all())


def _overlaps_itself(tensor):
    offsets = torch.arange(tensor.untyped_storage().nbytes() + 1)
    return len(offsets.as_strided(tensor.shape, tensor.stride()).unique()) < tensor.numel()
