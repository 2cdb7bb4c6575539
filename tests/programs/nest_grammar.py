r"""What random loop nests are made of.

A line gives a kind and some of its forms, with two spaces or more between them. `\n` and `\t` lay
out a form of several lines. Every vector has `n` elements, and every matrix `n` rows and columns.

| Kind | Is | Kind | Is |
|---|---|---|---|
| f | a float, or the 0 that a sum starts from | v, m | a vector or matrix of floats |
| r | a float for certain | w, q | a vector of integers, or of bools |
| i | an integer, of any size or type | g, h, H | a scalar, vector or matrix of small floats |
| e | a NumPy integer | t, u, U | the same, but rounded |
| b, c | a truth value, a complex number | z | a rounded complex number |
| x | an index, nearly always in range | l, L | a slice; L is one throughout its statement |
| j, k | a loop's index, a small constant | F, I, V, M, W | a place to write to |

Three rules keep a correct compiler from failing:

- What may be rounded otherwise than by NumPy is computed from small numbers, so that it neither
  overflows nor cancels much. It reaches only the variables whose names start with `near`.
- NumPy leaves the sign of the larger of two zeros to the CPU, so 0.0 is added to such results.
- No small integer reaches a function of floats, which would give a float16.

Two Python integers of any size are multiplied only under a modulus, so that memory stays small.
"""

import re

HELPERS = """
import math
import numpy as np

SCALE = 0.75
table = np.array([0.5, -1.25, 2.0, 3.5])
count = 0
total = 0.0


def blend(x, y=0.5, *, weight=0.25):
    return x * weight + y * (1 - weight)


def clamp(x, low=-2.0, high=2.0):
    if x < low:
        return low
    elif x > high:
        return high
    return x


def limited(x, y):
    return clamp(blend(x, y), high=SCALE) - table[-1]


def find(values, least):
    for i, value in enumerate(values):
        if value > least:
            return i
    return -1


def running(values, stop, start=0):
    s = 0
    for i in range(start, stop):
        s += values[i]
    return s


def gcd(p, q):
    while q:
        p, q = q, p % q
    return p


def ordered(x, y):
    return (x, y) if x <= y else (y, x)


def exchange(values, i, j=0):
    values[i], values[j] = values[j], values[i]


def slope(values, by):
    result = np.zeros_like(values)
    result[1:] = (values[1:] - values[:-1]) * by
    return result


def tail(values, start):
    return values[start:]


def tick(by=1):
    global count
    count += by
    return count


def checked(x):
    if x > 3:
        raise ValueError("too large")
    return x


def scaler(by):
    def scaled(x):
        return x * by

    return scaled


halved = scaler(0.5)


class Body:
    drag = 0.5

    def __init__(self, v):
        self.v, self.x, self.steps = v, 0.25, 0

    @property
    def ahead(self):
        return self.x + self.v[0]

    def pull(self, i):
        return self.v[i] * self.drag - self.x

    def advance(self, i, by=0.125):
        self.x += self.pull(i) * by
        self.v[i] -= by
        self.steps += 1
"""

# What every program may use, and all that is left where an expression can go no deeper.
LEAVES = r"""
f: {F}  {F}  {r}  {r}  {r}
r: {V}[{x}]  {V}[{x}]  {V}[{j}]  {M}[{x}, {x}]  {M}[{j}][{x}]  {float}  {float}
float: 0.5  2.0  -1.5  0.1  3.0  0.25  1e-3
i: {I}  {I}  {j}  {j}  {e}  {e}  {k}  n  7
e: {W}[{x}]  {W}[{j}]  K[{x}, {x}]
x: {j}  {j}  {j}  {j}  {j} - 1  ({j} + 1) % n  n - 1 - {j}  -{j}  {k}  -1
k: 0  1  2
d: 2  3  5  7
b: {f} {o} {f}  {i} {o} {i}  {r} > 0  {j} % {d} == 0  mask[{x}]  flag
rare: {j} == n - 2  {r} > 2.5  {j} > 1 and ({b})  {j} > 3 and {i} % 5 == 0
o: <  <=  >  >=  ==  !=  <  >
c: z  zs[{x}]  1j  (0.5 - 2j)
v: {V}  {V}  {M}[{x}]  {M}[:, {x}]
m: {M}  {M}  {M}.T
w: {W}  {W}  K[{x}]  K[:, {x}]
q: mask  ({v} {o} {f})  ({w} {o} {k})
g: data[{x}]  grid[{x}, {x}]  ({f} % 2.5)  min(max({r}, -3.0), 3.0)
h: data  grid[{x}]  grid[:, {x}]  np.clip({v}, -3, 3)  ({v} % 2.5)
H: grid  grid.T  np.clip({m}, -3, 3)
t: math.sin({g})  np.exp({g})
u: np.cos({h})
U: np.tanh({H})
z: ({small} * {small})
small: complex({g}, {g})  waves[{x}]  (0.5 - 2j)
l: :{j}  {j}:  {j} + 1:  :{j} + 1  1:-1  {j}:{j} + 2  {x}:{x}  ::2  {j}::-1  ::-1  {j}::{d}
l: -{j}:  :n + 3  order[{x}]:order[{x}]  {x}:{x}:-2  ::order[{x}] + 1  max(0, {j} - 2):{j}
F: x  y
I: p  q
V: a  b
M: A  A  B
W: u  w
integer: np.int8  np.int16  np.int32  np.int64  np.uint8  np.uint16  np.uint32  np.uint64
floating: np.float32  np.float64
"""

# Each program takes "basics" and a few of the rest. With all of them at once, nearly every loop
# would hold something that keeps it in Python, and the compiler would go untested.
FEATURES = {
    "basics": r"""
f: ({f} + {f})  ({f} - {f})  ({f} * {f})  ({f} * {float})  ({f} / {d})  (-{f})  abs({f})
f: ({r} + {i})  ({i} * 0.5)  ({r} / (abs({f}) + 1))
i: ({i} + {i})  ({i} - {i})  ({i} * {d})  ({i} // {d})  ({i} % {d})
do: {F} = {f}  {F} += {f}  {F} += {V}[{j}]  {F} -= {f}  {F} *= {float}  {I} = {i}  {I} += {i}
do: {V}[{j}] = {f}  {V}[{j}] = {f}  {V}[{x}] = {f}  {V}[{x}] += {f}  {V}[{j}] *= {f}
do: {M}[{x}, {j}] = {f}  {M}[{x}, {x}] -= {f}  {M}[{x}][{x}] = {f}  {W}[{x}] = {i}
do: {W}[{j}] += {k}  K[{x}, {j}] = {i}  {I} += 1  late = {f}
loop: for {index} in range(n):  for {index} in range(n):  for {index} in range(1, n - 1):
loop: for {index} in range({j}):  for {index} in range({j} + 1, n):  for {index} in range(len({V})):
loop: for {index} in range(n - 1, -1, -1):  for {index} in range({k}, {M}.shape[0], 2):
""",
    "iterators": r"""
loop: for {real} in {v}:  for {whole} in {w}:  for {row} in {m}:  for {real} in {v}[{l}]:
loop: for {index}, {real} in enumerate({v}):  for {index}, {row} in enumerate({m}):
loop: for {index}, {whole} in enumerate({w}[1:], 1):  for {real}, {whole} in zip({v}, {w}[{l}]):
loop: for {index}, ({real}, {row}) in enumerate(zip({v}, {m})):  for {index} in order:
loop: for {index} in reversed(range(n)):  for {real} in reversed({v}):  for {index} in np.arange(n):
loop: for {index}, {real} in zip(range(n), reversed({v})):  for {real} in ({r}, {r}, {r}):
loop: for {index} in range(n - 1, {j}, -{d}):  for {index} in range(order[{x}], order[{x}]):
loop: for {index} in range(n, 0):  for {real}, {other} in {m}[:, :2]:  for _ in range(20):
loop: for {index} in reversed(range(1, n, {d})):  for {index} in range(-n, n):
loop: for {index}, {real} in enumerate({v}[:-1], start=1):
""",
    "while": r"""
loop: {index} = -1\nwhile {index} < n - 1:\n\t{index} += 1
loop: {index} = n\nwhile {index} > 0 and (({b}) or {index} > 2):\n\t{index} -= 1
loop: {index} = -1\nwhile True:\n\t{index} += 1\n\tif {index} >= n:\n\t\tbreak
loop: {index} = n\nwhile {index}:\n\t{index} //= 2
loop: {real} = 0\nwhile {real} < 2:\n\t{real} += 0.3
do: while 1 < abs(x) < 1e6:\n\tx /= 2  while 0 < p < 500:\n\tp = p // 2 - {k}
do: q = {j} + 1\nwhile q != 1:\n\tq = 3 * q + 1 if q % 2 else q // 2\n\tp += 1
do: q = {j}\nwhile q > 0 and a[q - 1] > a[q]:\n\ta[q - 1], a[q] = a[q], a[q - 1]\n\tq -= 1
""",
    "logic": r"""
b: ({b} and {b})  ({b} or {b})  (not {b})  {f} {o} {f} {o} {f}  0 <= {i} < n  {f} {o} {i}
b: bool({i})  (not {f})  (({b}) & ({b}))  (({b}) ^ ({b}))  (({b}) == ({b}))  {j} in (1, 3)
f: ({f} if {b} else {f})  ({f} or {f})  ({f} and {f})  ({r} * ({b}))  ({r} if {b} else 0)
i: ({i} if {b} else {i})  ({i} or {i})  ({i} and {i})  ({i} + ({b}))  int({b})
do: flag = {b}  flag = not flag  mask[{x}] = {b}  {I} += {b}  flag |= {b}  pass
do: late = {i} if {b} else {f}  late = {b} and {f}  assert {i} != 77
""",
    "integers": r"""
i: ({i} * {e})  ({i} * {i} % 1009)  ({i} // -{d})  ({i} % -{d})  ({i} // ({i} | 1))  (-{i})
i: ({i} % ({i} | 1))  ({i} & {i})  ({i} | {i})  ({i} ^ {i})  (~{i})  ({i} << {j} % 9)
i: ({i} >> {j})  ({e} << {e})  ({e} >> {e})  ({e} ** {d})  ({j} ** {k})  ((-1) ** {j})  abs({i})
i: min({i}, {i})  max({i}, {i}, {k})  int({e})  {integer}({e})  {integer}({j})  ({e} // {e})
i: ({e} % {e})  np.minimum({e}, {e})  np.sign({e})  np.abs({e})  pow({j}, {d}, 11)  ({e} * {e})
f: ({i} / {d})  ({e} / {e})  float({i})
x: {i} % n  order[{x}]  min({j} + 1, n - 1)  {j} // 2
do: {I} *= {d}  {I} //= {d}  {I} %= 11  {I} ^= {i}  {I} >>= 1  {I} -= {e}  {W}[{x}] *= {e}
do: {W}[{x}] |= {e}  K[order[{x}], {x}] += 1  {V}[{x}] = {i}  {W}[{x}] = float({g})
do: mask[{x}] = {i}  {V}[{x}] = {e}  {W}[{x}] = abs(data[{x}])
""",
    "large integers": r"""
large: 127  128  255  256  65536  2147483647  4294967296  9007199254740993  9223372036854775807
large: (-9223372036854775808)  9223372036854775808  18446744073709551615  (-129)  (10**20)
i: {large}  (int({i}) * {large})  (int({i}) + {large})  (1 << 9 * {j})
i: ({d} ** abs(7 * {j}))  (int({i}) % {large})  ({large} // ({j} + 3))
i: (int({i}) << 31)  (int({e}) * int({e}))  (int({i}) // -1)  (-int({i}))  abs(int({i}))
i: (int({i}) >> 70)  int({r} * 1e18)  ((int({i}) * 6364136223846793005 + 1) % 2**64)
b: {i} {o} {large}  float({large}) {o} {large}  {e} {o} {large}
f: ({large} / ({j} + 3))  float({i} + {large})
do: {I} = int({I}) * 1000003 + {j}  p, q = q, int(p) + int(q) + 2**60  {I} = {large}
""",
    "floats": r"""
f: ({r} // {float})  ({r} % {float})  ({r} // {r})  ({r} % {r})  ({r} / {r})  min({f}, {f})
f: max({f}, {f})  max(0, {f})  math.sqrt(abs({f}))  np.sqrt({f})  float({f})  {floating}({f})
f: np.floor({r})  np.ceil({r})  np.rint({r})  np.trunc({r})  np.abs({f})  np.sign({r})
f: math.fabs({f})  math.copysign({f}, data[{x}])  math.fmod({g}, {float})  np.square({r})
f: (np.maximum({r}, {f}) + 0.0)  (np.minimum({f}, {r}) + 0.0)  np.clip({r}, -1, 1)  math.pi
f: round({g}, {k})  divmod({r}, {float})[{k} % 2]
i: int({g} * 9)  round({g} * 2)  math.floor({g})  math.ceil({g})  math.trunc({g})
x: int({g} * 5) % n
b: math.isnan({f})  math.isinf({f})  np.isfinite({f})  np.isnan({f})
do: {F} /= {r}  {F} %= {float}  {F} //= {float}  {F} = max({F}, abs({f}))  {V}[{x}] /= {float}
""",
    "odd floats": r"""
r: np.nan  np.inf  (-math.inf)  (-0.0)  1e308  5e-324  np.float32(3e38)  float("inf")  1e16
f: ({r} * 1e300)  min({f}, {r})  max({r}, {f})  ({r} % {r})
""",
    "tuples": r"""
f: pair[0]  pair[-1]  ({f}, {f})[{j} % 2]  max(({f}, {f}, {f}))
i: len(pair)  {M}.shape[1]  {V}.size  {M}.ndim  divmod({i}, {d})[1]
do: x, y = y, x  x, y = {f}, {f}  p, q = q, p + {k}  p, q = divmod({i}, {d})  x = y = {f}
do: {V}[{x}], {V}[{x}] = {f}, {f}  pair = {f}, {f}  x, y = pair  pair = pair[1], pair[0]
do: (x, p), y = ({f}, {i}), {f}  x, y = {v}[:2]  p, q = {M}.shape  a, b = b, a  A, B = B, A
do: q, {V}[q] = {j}, {f}  late = ({i}, {f})  spot = {x}, {x}\n{M}[spot] += {f}
""",
    "complex": r"""
c: ({c} + {c})  ({c} - {c})  (-{c})  {c}.conjugate()  np.conj({c})  complex({f}, {f})
c: ({c} + {f})  ({i} - zs[{x}])  ({i} + 1j)  np.complex64({c})  np.complex128({c})
f: {c}.real  {c}.imag
b: {c} == {c}  {c} != {f}
z: ({small} / ({small} + 9))  ({small} * {g})  np.exp({small})  ({small} ** 2)  np.vdot(waves, {h})
do: z = {c}  z += {c}  zs[{x}] = {c}  zs[{x}] -= {f}  zs[{L}] += {v}[{L}]  {F} = {c}.imag
do: near_complex += {z}  near_complex = near_complex * 0.5j + {z}  near += abs({small})
""",
    "rounding": r"""
t: math.cos({g})  math.exp({g})  math.log(abs({g}) + 0.5)  math.tanh({f})  math.atan({f})
t: math.atan2({g}, {g})  math.hypot({g}, {g})  math.erf({g})  math.log10(abs({g}) + 1)
t: math.pow(abs({g}), 1.5)  math.sinh({g})  math.asin({g} / 4)  math.tan({g} / 4)  np.sin({g})
t: np.log(abs({g}) + 0.5)  np.tanh({f})  np.arctan2({g}, {g})  np.log1p(abs({g}))  np.expm1({g})
t: ({g} ** 2)  ({g} ** 3)  (abs({g}) ** 0.5)  (2 ** {g})  ((abs({g}) + 1) ** -{d})  ({d} ** -{j})
t: np.power(abs({g}) + 1, {g})  ({t} + {t})  ({t} * {g})  ({t} if {b} else {g})
do: near += {t}  near = {t}  near = 0.5 * near + {t}  near_vector[{x}] = {t}
do: near_vector[{j}] += {t}  near_matrix[{x}, {j}] = {t}
""",
    "slices": r"""
v: ({v} + {v})  ({v} - {f})  ({f} * {v})  ({v} * {v})  ({v} / {d})  (-{v})  {v}[::-1]  abs({v})
v: ({v} * {w})  ({w} / {d})
m: ({m} + {v})  ({m} * {f})  ({m} - {m})  {m}[::-1]  ({v}[:, None] * {v})  {m}[:, ::-1]
w: ({w} + {w})  ({w} * {d})  ({w} // {d})  ({w} % {d})  {w}[::-1]  ({w} - {i})
i: len({v}[{l}])  {m}[{l}, {l}].size
do: {V}[{L}] = {v}[{L}]  {V}[{L}] += {v}[{L}]  {V}[{l}] = {f}  {V}[1:] = {v}[:-1]  {V} -= {v}
do: a[1:] = a[:-1]  a[:-1] += b[1:]  a[1:] -= a[:-1]  a[:] = a[::-1]  {V}[:2] = {v}[-2:]
do: a[1:-1] = 0.5 * (b[:-2] + b[2:])  {M}[{x}] = {v}  {M}[:, {x}] -= {v}  {M}[{x}, {L}] *= {f}
do: {M}[{x}, {L}] = {m}[{L}, {x}]  {M}[{L}, {L}] += {m}[{L}, {L}]  {M}[{l}] = {v}  A += A.T
do: A[1:-1, 1:-1] = 0.25 * (B[:-2, 1:-1] + B[2:, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:])
do: {W}[{L}] += {w}[{L}]  {W}[{l}] = {i}  {V}[{L}] = {w}[{L}]
do: {M}[:] = {m}  {V}[:] = {v}  {W}[:] = {w}  {M}[...] = {m}  late = {v}[{l}]
do: view = {V}[{l}]\nview *= {f}  view = {M}[{x}]\nview[{x}] = {f}  {V}[{j}] = {v}[{x}]
do: A[{j}], A[0] = A[0], A[{j}]  {V} *= {V}[{x}]
""",
    "temporaries": r"""
v: np.zeros(n)  np.ones(n, {floating})  np.full(n, {r})  {v}.copy()  np.zeros_like({v})
v: np.array({v})  {v}.astype({floating})  (np.arange(n) * {r})  np.sqrt(abs({v}))  np.floor({v})
v: (np.maximum({v}, {f}) + 0.0)  np.roll({v}, {j})  np.copy({v})  np.sign({v})  ({v} + {v})
v: np.concatenate(({v}[1:], {v}[:1]))  {m}.ravel()[:n]  np.diag({m})  np.asarray({v})
m: np.zeros((n, n))  np.eye(n)  np.outer({v}, {v})  {m}.copy()  ({v}[:, np.newaxis] - {v})
w: np.arange(n)  {w}.astype({integer})  np.zeros(n, {integer})  {w}.copy()
f: {v}[{x}]  {m}[{x}, {x}]  np.array([{r}, {f}, {j}])[{k}]
do: kept = {v}  kept = kept + {v}  kept += {v}  kept[{x}] = {f}  {V} = {v}  {V}[:] = kept
do: a, kept = kept, {v}  {M} = {m}  {V}.fill({f})  np.add({v}, {f}, out={V})  late = {w}
do: point = np.array([{r}, {f}, {f}])\n{V}[:3] += point * {f}  late = np.zeros({j})
do: point = np.empty(2)\npoint[:] = 0\npoint[0] = {f}\npoint[1] = {i}\nx, y = point
do: late = np.array([{j}, {e}])
do: late = np.array([[{r}, {f}], [{k}, {f}]])  late = {m}.reshape(-1)  {M}[{x}, :2] = [{f}, {f}]
""",
    "masks": r"""
q: ({q} & {q})  ({q} | {q})  (~{q})  ({v} {o} {v})  np.isnan({v})  np.logical_and({q}, {q})
v: np.where({q}, {v}, {f})  {v}[order]  ({v} * {q})  {m}[order, order]  {m}[{x}, order]
m: {m}[order]  {m}[:, order]  np.where({m} > {f}, {m}, {v})
w: np.where({q}, {w}, {k})  {w}[order]  {q}.astype(int)
i: len({v}[{q}])  {q}.sum()  np.count_nonzero({q})
b: {q}.any()  np.all({q})
do: {V}[{q}] = {f}  {V}[{q}] += {f}  a[mask] = {v}[mask]  mask[:] = {q}  mask = {q}
do: {V}[order] = {v}  {V}[order[{l}]] += {f}  A[A > {f}] = {f}  {M}[{q}] *= {float}
do: {M}[{x}, {q}] = {f}  {W}[{q}] += 1  late = {v}[{q}]  A[[0, {j}]] = A[[{j}, 0]]
do: {V}[[{x}, {x}]] = {f}  {V}[:] = {v}  near += {h}[{q}].sum()  late = np.nonzero({q})[0]
""",
    "reductions": r"""
f: ({v}.max() + 0.0)  (np.min({v}) + 0.0)  np.abs({v} - {v}).max()  (np.max({m}) + 0.0)
f: max({v})  ({v}[{j}:].min() + 0.0)
i: {W}.sum()  np.sum({W}[{l}])  {w}.max()  np.argmax({v})  {m}.argmin()
i: np.dot(u, u)  {W}[{l}].prod()  K.min()  ({v} > {f}).sum()  np.trace(K)
x: {v}.argmax()  np.argmin({w})
b: ({v} > {f}).any()  np.all({m} < {f})  {w}.all()  any({q})
v: ({m}.max(axis=0) + 0.0)  (np.min({m}, axis=1) + 0.0)
w: K.sum(axis=0)  {m}.argmax(axis=1)  np.cumsum({W})  (K @ K[{x}])
q: ({m} > {f}).any(axis=1)  np.all({m} < {f}, axis=0)
t: {h}.sum()  np.sum({h}[{l}])  {h}.mean()  np.mean({H})  np.dot({h}[{L}], {h}[{L}])  ({h} @ {h})
t: np.linalg.norm({h})  np.linalg.norm({H})  np.sqrt(np.sum({h} ** 2))  {H}[{l}, {l}].sum()
t: {h}[:3].prod()  ({w} % 7).mean()  {h}.dot({h})  sum({h}[{l}])  {u}.sum()
u: {H}.sum(axis=0)  np.sum({H}, 1)  {H}.mean(axis=-1)  ({H} @ {h})  np.dot({h}, {H})  np.exp({h})
u: np.linalg.norm({H}, axis=1)  ({h}[{L}] @ {H}[{L}])  np.cumsum({h})  ({h} ** 3)  ({u} * {g})
U: ({H} @ {H})  ({H} - {H}.mean(axis=1, keepdims=True))  ({H}[:, {L}] @ {H}[{L}])
do: near += {t}  near = {t}  near_vector[{j}] -= {t}  near_vector += {u}  near_matrix[{x}] = {u}
do: near_vector = 0.5 * near_vector + {u}  near_matrix += {U}  late = {q}  late = {w}
do: {V}[:] = {v}  near_vector[:3] = np.cross({h}[:3], {h}[:3])
""",
    "lists": r"""
f: items[-1]  items[{j} % len(items)]
i: len(items)
do: items.append({f})  items[0] = {f}  log.append({i})  log.append(({j}, {f}))  log.append({v})
do: log.append({v}.copy())  log.append({b})  log.append([{f}, {i}])
""",
    "random": r"""
f: np.random.rand()  np.random.random()  rng.random()  np.random.uniform()  rng.uniform(0, 2)
i: np.random.randint(0, 9)  rng.integers(-3, n)
x: np.random.randint(n)  rng.integers(n)
b: np.random.rand() < 0.5  rng.random() < {f}
v: np.random.rand(n)  rng.random(n)
t: np.random.normal()  np.random.randn()  rng.normal({g}, 2.0)  rng.standard_normal()
t: np.random.exponential(2.0)  np.random.uniform(-1.5, 0.7)
do: near += {t}  {F} += np.random.rand()  {V}[:] = {v}  {I} += np.random.choice(order)
""",
    "helpers": r"""
f: blend({f})  blend({f}, {f})  blend({f}, weight={f})  blend(y={f}, x={f})  clamp({f})
f: clamp({f}, high={f})  limited({f}, {f})  running({v}, {j})  running({v}, n, start={j})
f: halved({f})  ordered({f}, {f})[0]
i: find({v}, {f})  gcd({j} + 12, int({e}))  len(tail({v}, {x}))
x: find({v}, {f})
v: slope({v}, {f})  blend({v}, {v})  halved({v})
do: exchange({V}, {x}, {x})  exchange({W}, i={x})  x, y = ordered({f}, {f})  {V}[:] = {v}
do: tail({V}, {x})[:] = {f}  late = exchange({M}, {x})  {W}[{x}] = clamp({e}, 0, 3)
""",
    "closures": r"""
f: inner({f})  inner({f}, by={f})  short({f})
do: bump({i})  {F} = inner({f})  {V}[{j}] = short({f})
""",
    "objects": r"""
f: body.x  body.v[{x}]  body.pull({x})  body.ahead  body.drag  options["rate"]
i: body.steps
do: body.x += {f}  body.x = {f}  body.v[{x}] = {f}  body.advance({x})  body.advance({x}, by={f})
do: body.steps += 1  body.v, a = a, body.v  body.last = {i}  options["rate"] = {f}
""",
    "globals": r"""
f: SCALE  total  table[{j} % 4]
i: count  tick()
do: count += 1  total += {f}  total = {f}  table[{j} % 4] += {f}  tick({k})
""",
    "hazards": r"""
x: {j} + 1  {j} + 2  2 * {j}  -{j} - 3  {e}  {I}
f: ({f} / ({j} - 2))  (1.5 % ({j} - 2))  (1.0 // float({r}))  math.sqrt({f})  checked({f})
f: ({v}[{j} + 2:].max() + 0.0)  np.sqrt(2.0 - {j})  ({r} * 1e200 * 1e200)
i: ({i} // ({j} - 2))  ({i} % (2 - {j}))  (1 << 2 - {j})  int({r} / ({j} - 2))  ({e} + 60 * {j})
i: round({r} * np.inf if {j} > 1 else {f})  {integer}(2 - {j})  ({e} ** (2 - {j}))
i: {v}[{j} + 2:].argmax()
do: assert not ({rare})  assert not ({rare}), "failed"  assert {j} < 2, {i}  {W}[{x}] = 70 * {j}
do: if {rare}:\n\traise ValueError("stopped")  {V}[{j}:{j} + 2] = {v}[:2]  {V}[::{j} - 2] = {f}
do: x, y = {v}[{j}:{j} + 2]  {V}[order + {j}] = {f}  near += math.log(3 - {j})
do: {W}[{x}] = float({f})  {W}[{x}] = {j} - 3
do: near = math.exp(300.0 * {j})  near = 10.0 ** (150 * {j})  near += np.log(3.0 - {j})
do: if {rare}:\n\t{W} += 0.5  if {rare}:\n\t{V}[{r}] = 1  if {rare}:\n\tlog.append(late)
do: late = np.zeros(2 - {j})  {V}[{j} + 1], {V}[{j} + 2] = {f}, {f}  {V} /= {j} - 2
""",
}

CLOSURES = """\
def inner(s, by=0.5):
    if {b}:
        return s * by
    return s + {f}
def bump(by):
    nonlocal p
    p += by
short = lambda s: s * {f}"""

STARTS = r"""
x: 0  0  0.0  1.5  np.float32(0.5)  np.float64(-2)  real
y: 0  0.25  -1.0  data[0]  real
p: 0  0  1  -3  True  {integer}(3)  whole
q: 0  1  5  order[0]  whole
z: 0j  0  (1 + 2j)  np.complex64(1j)
flag: False  True  np.True_
pair: (0.5, 1.5)  (0, data[1])
kept: np.zeros(n)  a  a.copy()
near: 0  0.0  np.float64(1)
near_complex: 0  1j
log: []
"""


def parsed(text):
    forms = {}
    for line in text.strip().splitlines():
        kind, rest = line.split(": ", 1)
        for form in re.split("  +", rest):
            forms.setdefault(kind, []).append(form.replace(r"\n", "\n").replace(r"\t", "    "))
    return forms
