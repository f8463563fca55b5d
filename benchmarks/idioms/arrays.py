"""Short functions of whole arrays. A model wrote them."""

import numpy as np

from idioms import case, complexes, integers, octets, reals, singles


@case(reals(2000, 50), reals(2000), reals(50))
def logistic(X, y, w):
    p = 1 / (1 + np.exp(-X.dot(w)))
    return (-np.mean(y * np.log(p + 1e-09) + (1 - y) * np.log(1 - p + 1e-09)), X.T.dot(p - y) / len(y))


@case(reals(100000))
def ackley(x):
    return -20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x))) + 20 + np.e


@case(reals(1000))
def styb(x):
    return 0.5 * np.sum(x**4 - 16 * x**2 + 5 * x)


@case(reals(300, 40), reals(200, 40))
def cosim(A, B):
    return (A[:, None, :] * B[None, :, :]).sum(-1) / np.sqrt((A**2).sum(1))[:, None] / np.sqrt((B**2).sum(1))


@case(reals(100000, 3))
def sph(p):
    r = np.sqrt((p**2).sum(axis=1))
    return (r, np.arccos(p[:, 2] / r), np.arctan2(p[:, 1], p[:, 0]))


@case(integers(4000, 700, 700).astype(np.uint16), integers(4000, 700, 700).astype(np.uint16))
def ndvi(a, b):
    a = a.astype(np.float32)
    b = b.astype(np.float32)
    return np.where(a + b > 0, (a - b) / (a + b), 0)


@case(singles(500, 500))
def sobel(g):
    gx = g[:-2, 2:] + 2 * g[1:-1, 2:] + g[2:, 2:] - g[:-2, :-2] - 2 * g[1:-1, :-2] - g[2:, :-2]
    gy = g[2:, :-2] + 2 * g[2:, 1:-1] + g[2:, 2:] - g[:-2, :-2] - 2 * g[:-2, 1:-1] - g[:-2, 2:]
    return np.sqrt(gx * gx + gy * gy)


@case(reals(256, 256))
def rollap(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


@case(700)
def circle(n):
    y = np.arange(n).reshape(n, 1)
    x = np.arange(n).reshape(1, n)
    return (x - n // 2) ** 2 + (y - n // 2) ** 2 < (n // 3) ** 2


@case(reals(500000))
def cntrange(a):
    return np.count_nonzero((a > 0.2) & (a < 0.7))


@case(reals(300000))
def maskcopy(a):
    return a[a > 0.5]


@case(reals(500, 500) - 0.5)
def negzero(a):
    b = a.copy()
    b[b < 0] = 0
    return b


@case(reals(20000, 10))
def rownorm(a):
    return a / a.sum(axis=1).reshape(-1, 1)


@case(reals(20000, 10))
def colstd(a):
    return (a - a.mean(axis=0)) / a.std(axis=0)


@case(reals(200000), reals(200000))
def cumtrap(y, x):
    return np.cumsum(0.5 * (y[1:] + y[:-1]) * np.diff(x))


@case(reals(200000), 0.3)
def argminabs(a, v):
    return np.abs(a - v).argmin()


@case(reals(600), reals(600))
def outeradd(a, b):
    return np.minimum(a[:, None], b[None, :])


@case(reals(3000, 3), integers(3000, 40000, 3))
def tri(p, t):
    a = p[t[:, 1]] - p[t[:, 0]]
    b = p[t[:, 2]] - p[t[:, 0]]
    return 0.5 * np.sqrt(
        (a[:, 1] * b[:, 2] - a[:, 2] * b[:, 1]) ** 2
        + (a[:, 2] * b[:, 0] - a[:, 0] * b[:, 2]) ** 2
        + (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) ** 2
    )


@case(reals(50000), reals(50000))
def shoelace(x, y):
    return 0.5 * np.abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1)))


@case(reals(50000, 4), reals(50000, 4))
def quat(q, r):
    o = np.empty_like(q)
    o[:, 0] = q[:, 0] * r[:, 0] - q[:, 1] * r[:, 1] - q[:, 2] * r[:, 2] - q[:, 3] * r[:, 3]
    o[:, 1] = q[:, 0] * r[:, 1] + q[:, 1] * r[:, 0] + q[:, 2] * r[:, 3] - q[:, 3] * r[:, 2]
    o[:, 2] = q[:, 0] * r[:, 2] - q[:, 1] * r[:, 3] + q[:, 2] * r[:, 0] + q[:, 3] * r[:, 1]
    o[:, 3] = q[:, 0] * r[:, 3] + q[:, 1] * r[:, 2] - q[:, 2] * r[:, 1] + q[:, 3] * r[:, 0]
    return o


@case(reals(300), reals(300) * 100 + 200)
def planck(length, T):
    return 2 / length[:, None] ** 5 / (np.exp(144 / (length[:, None] * T + 10)) - 1)


@case(reals(400, 400))
def entropy(p):
    return -(p * np.log2(p)).sum(axis=1)


@case(reals(40, 100, 100), reals(40))
def wmean(a, w):
    return (a * w[:, None, None]).sum(axis=0) / w.sum()


@case(reals(40, 40, 40), reals(40, 40, 40), reals(40, 40, 40))
def div3(u, v, w):
    return (
        u[2:, 1:-1, 1:-1]
        - u[:-2, 1:-1, 1:-1]
        + (v[1:-1, 2:, 1:-1] - v[1:-1, :-2, 1:-1])
        + (w[1:-1, 1:-1, 2:] - w[1:-1, 1:-1, :-2])
    )


@case(reals(600, 600))
def bin2(a):
    return a.reshape(300, 2, 300, 2).sum(axis=3).sum(axis=1)


@case(reals(300000) - 0.5)
def signch(a):
    return np.where(a[1:] * a[:-1] < 0)[0]


@case(integers(10**6, 200000))
def intmod(a):
    return (a % 7 == 0).sum() + (a // 13).max()


@case(octets(1000000), octets(1000000))
def xorb(a, b):
    return a ^ b


@case(reals(3), reals(3))
def tinyv(a, b):
    return np.arccos(np.dot(a, b) / np.sqrt(np.sum(a * a) * np.sum(b * b)))


@case(reals(100), reals(100))
def tiny100(a, b):
    return np.sqrt(np.sum((a - b) ** 2))


@case(reals(100), reals(100))
def tinyarr(a, b):
    return a * b + 2 * a


@case(reals(10, 10))
def tinymat(a):
    return (a - a.min()) / (a.max() - a.min())


@case(reals(5000), reals(8), reals(8) + 0.5, reals(8))
def gmm(x, mu, s, w):
    p = w * np.exp(-0.5 * ((x[:, None] - mu) / s) ** 2) / s
    r = p / p.sum(axis=1)[:, None]
    return (r * x[:, None]).sum(axis=0) / r.sum(axis=0)


@case(complexes(300, 300))
def cplx(z):
    return np.abs(z * z + np.conj(z)) ** 2


@case(reals(400), reals(400))
def phasor(k, x):
    return np.exp(1j * k[:, None] * x).sum(axis=1)


@case(reals(20000), reals(20000) - 0.5, 50)
def upw(c, u, n):
    c = c.copy()
    for _ in range(n):
        f = np.where(u[1:] > 0, u[1:] * c[:-1], u[1:] * c[1:])
        c[1:-1] -= 0.1 * (f[1:] - f[:-1])
    return c


@case(reals(100, 100), 100)
def powit(A, n):
    v = np.ones(len(A))
    for _ in range(n):
        v = (A * v).sum(axis=1)
        v /= np.sqrt((v * v).sum())
    return v


@case(reals(20), reals(50000))
def horner(c, x):
    y = np.zeros_like(x)
    for a in c:
        y = y * x + a
    return y


@case(reals(5000), 60)
def series(x, n):
    y = np.zeros_like(x)
    for k in range(1, n):
        y += np.sin(k * x) / k
    return y


@case(reals(300, 300), reals(5, 5))
def shifts(a, w):
    o = np.zeros((296, 296))
    for i in range(5):
        for j in range(5):
            o += w[i, j] * a[i : i + 296, j : j + 296]
    return o


@case(complexes(200, 200) - 0.7 - 0.5j, 30)
def escape(c, n):
    z = np.zeros_like(c)
    k = np.zeros(c.shape, np.int64)
    for _ in range(n):
        m = np.abs(z) < 2
        z = np.where(m, z * z + c, z)
        k += m
    return k


@case(reals(500, 200))
def rowloop(A):
    o = np.empty(len(A))
    for i in range(len(A)):
        o[i] = np.max(np.abs(A - A[i]).sum(axis=1))
    return o


@case(reals(1500))
def rank1(a):
    return (a[:, None] > a).sum(axis=1)


@case(integers(3, 50000, 6), integers(3, 6))
def allrows(a, v):
    return np.where((a == v).all(axis=1))[0]


@case(reals(400, 3), reals(500, 3))
def tilesub(a, b):
    return np.sqrt(((a[:, np.newaxis] - b) ** 2).sum(axis=2)).min(axis=1)


@case(reals(1000), reals(100000) * 900)
def lininterp(t, x):
    i = x.astype(np.int64)
    f = x - i
    return t[i] * (1 - f) + t[i + 1] * f


@case(reals(400, 400))
def maxdiff(a):
    return np.max(np.abs(a - a.T))


@case(integers(100, 100, 100, 100))
def sum3(a):
    return a.sum(axis=1)


@case(reals(300, 300))
def rep(a):
    return np.concatenate((a, a[::-1]), axis=0) * 2


@case(singles(400000))
def clipr(a):
    return np.clip(np.round(a * 255), 0, 255).astype(np.uint8)


@case(reals(6), reals(50000))
def horner6(c, x):
    y = np.zeros_like(x)
    for a in c:
        y = y * x + a
    return y


@case(reals(300, 300), 2)
def boxr(a, r):
    o = np.zeros((300 - 2 * r, 300 - 2 * r))
    for i in range(2 * r + 1):
        for j in range(2 * r + 1):
            o += a[i : i + 300 - 2 * r, j : j + 300 - 2 * r]
    return o / (2 * r + 1) ** 2


@case(octets(500, 500))
def dil(a):
    o = a[1:-1, 1:-1].copy()
    for i in range(-1, 2):
        for j in range(-1, 2):
            o = np.maximum(o, a[1 + i : 499 + i, 1 + j : 499 + j])
    return o


@case(reals(400, 3), reals(300, 3))
def dims(A, B):
    d = np.zeros((len(A), len(B)))
    for k in range(A.shape[1]):
        d += (A[:, k, None] - B[None, :, k]) ** 2
    return np.sqrt(d)
