"""Element loops of the kinds that users ask how to speed up. A model wrote them."""

import math

import numpy as np

from idioms import case, complexes, integers, reals, rng

STARTS = integers(9000, 5000)
ROW_STARTS = np.r_[0, np.cumsum(integers(20, 20000))]


@case(reals(400, 10))
def symdist(X):
    n, d = X.shape
    D = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            s = 0.0
            for k in range(d):
                s += (X[i, k] - X[j, k]) ** 2
            D[i, j] = D[j, i] = np.sqrt(s)
    return D


@case(reals(500), 0.3)
def symkernel(x, scale):
    n = len(x)
    K = np.empty((n, n))
    for i in range(n):
        for j in range(i + 1):
            K[i, j] = np.exp(-0.5 * (x[i] - x[j]) ** 2 / scale**2)
            K[j, i] = K[i, j]
    return K


@case(reals(300, 3) * 8, 8.0)
def ljforces(r, box):
    n = r.shape[0]
    f = np.zeros_like(r)
    u = 0.0
    for i in range(n - 1):
        for j in range(i + 1, n):
            dr = r[i] - r[j]
            dr = dr - box * np.rint(dr / box)
            r2 = np.sum(dr * dr)
            if r2 < 6.25:
                s6 = 1.0 / r2**3
                u += 4 * s6 * (s6 - 1)
                ff = 48 * s6 * (s6 - 0.5) / r2
                f[i] += ff * dr
                f[j] -= ff * dr
    return f, u


@case(reals(500, 3), reals(500))
def coulomb(pos, q):
    e = 0.0
    n = len(q)
    for i in range(n):
        for j in range(i):
            d = 0.0
            for k in range(3):
                d += (pos[i, k] - pos[j, k]) ** 2
            e += q[i] * q[j] * math.exp(-math.sqrt(d)) / math.sqrt(d)
    return e


@case(reals(250, 3), reals(250))
def gravity(pos, m):
    n = len(m)
    a = np.zeros((n, 3))
    pot = 0.0
    for i in range(n):
        for j in range(n):
            if i == j:
                continue
            d = pos[j] - pos[i]
            r = np.sqrt(d[0] ** 2 + d[1] ** 2 + d[2] ** 2)
            a[i] += m[j] * d / r**3
            pot -= 0.5 * m[i] * m[j] / r
    return a, pot


@case(reals(400, 3), reals(300, 3))
def structfac(pos, qs):
    out = np.zeros(len(qs), dtype=np.complex128)
    for a in range(len(qs)):
        for b in range(len(pos)):
            out[a] += np.exp(1j * (qs[a, 0] * pos[b, 0] + qs[a, 1] * pos[b, 1] + qs[a, 2] * pos[b, 2]))
    return np.abs(out) ** 2


@case(complexes(256, 256), reals(256, 256), 0.01)
def splitstep(psi, V, dt):
    out = np.empty_like(psi)
    n, m = psi.shape
    for i in range(n):
        for j in range(m):
            if 0 < i < n - 1 and 0 < j < m - 1:
                lap = psi[i + 1, j] + psi[i - 1, j] + psi[i, j + 1] + psi[i, j - 1] - 4 * psi[i, j]
                out[i, j] = psi[i, j] + 1j * dt * (0.5 * lap - V[i, j] * psi[i, j])
            else:
                out[i, j] = 0
    return out


@case(integers(20, 5000), reals(5000), reals(5000, 64), 20)
def accumrows(idx, w, X, k):
    S = np.zeros((k, X.shape[1]))
    for i in range(len(idx)):
        c = idx[i]
        for j in range(X.shape[1]):
            S[c, j] += w[i] * X[i, j]
    return S


@case(reals(500, 32) * 0.2, reals(500, 32) * 0.2, integers(500, 8000), integers(500, 8000), reals(8000), 0.001)
def sgd(U, V, rows, cols, vals, lr):
    for t in range(len(vals)):
        i = rows[t]
        j = cols[t]
        p = 0.0
        for k in range(U.shape[1]):
            p += U[i, k] * V[j, k]
        e = vals[t] - p
        for k in range(U.shape[1]):
            u = U[i, k]
            U[i, k] += lr * (e * V[j, k] - 0.1 * u)
            V[j, k] += lr * (e * u - 0.1 * V[j, k])


@case(reals(80, 100), 2, 4.0, 0.1)
def bilateral(img, r, ss, sr):
    h, w = img.shape
    out = np.zeros_like(img)
    for y in range(h):
        for x in range(w):
            tot = 0.0
            wt = 0.0
            for dy in range(-r, r + 1):
                for dx in range(-r, r + 1):
                    yy = min(max(y + dy, 0), h - 1)
                    xx = min(max(x + dx, 0), w - 1)
                    g = np.exp(-(dx * dx + dy * dy) / ss - (img[yy, xx] - img[y, x]) ** 2 / sr)
                    tot += g * img[yy, xx]
                    wt += g
            out[y, x] = tot / wt
    return out


@case(reals(400, 400), 0.1)
def periodic(u, nu):
    n, m = u.shape
    v = np.empty_like(u)
    for i in range(n):
        for j in range(m):
            v[i, j] = u[i, j] + nu * (
                u[(i + 1) % n, j] + u[(i - 1) % n, j] + u[i, (j + 1) % m] + u[i, (j - 1) % m] - 4 * u[i, j]
            )
    return v


@case(integers(2, 300, 300) * 2 - 1)
def isingenergy(s):
    n = len(s)
    e = 0
    for i in range(n):
        for j in range(n):
            e -= s[i, j] * (s[(i + 1) % n, j] + s[i, (j + 1) % n] + s[i - 1, j] + s[i, j - 1])
    return e / 4


@case(reals(200, 300, 3), np.array([[0.9, 0.1, 3], [-0.1, 0.9, 10]]))
def warp(img, M):
    h, w, c = img.shape
    out = np.zeros_like(img)
    for y in range(h):
        for x in range(w):
            u = M[0, 0] * x + M[0, 1] * y + M[0, 2]
            v = M[1, 0] * x + M[1, 1] * y + M[1, 2]
            i = int(v)
            j = int(u)
            if 0 <= i < h - 1 and 0 <= j < w - 1:
                a = v - i
                b = u - j
                for k in range(c):
                    out[y, x, k] = (1 - a) * ((1 - b) * img[i, j, k] + b * img[i, j + 1, k]) + a * (
                        (1 - b) * img[i + 1, j, k] + b * img[i + 1, j + 1, k]
                    )
    return out


@case(reals(100000) - 0.1, reals(100000) - 0.1, 64)
def cic(x, y, n):
    rho = np.zeros((n, n))
    for p in range(len(x)):
        i = int(x[p] * n)
        j = int(y[p] * n)
        a = x[p] * n - i
        b = y[p] * n - j
        rho[i % n, j % n] += (1 - a) * (1 - b)
        rho[(i + 1) % n, j % n] += a * (1 - b)
        rho[i % n, (j + 1) % n] += (1 - a) * b
        rho[(i + 1) % n, (j + 1) % n] += a * b
    return rho


@case(reals(2000, 3))
def msd(r):
    n = len(r)
    out = np.zeros(n // 2)
    for lag in range(1, n // 2):
        d = r[lag:] - r[:-lag]
        out[lag] = np.mean(np.sum(d**2, axis=1))
    return out


@case(reals(800), 2, 0.1)
def sampen(x, m, r):
    n = len(x)
    A = 0
    B = 0
    for i in range(n - m):
        for j in range(i + 1, n - m):
            ok = True
            for k in range(m):
                if abs(x[i + k] - x[j + k]) > r:
                    ok = False
                    break
            if ok:
                B += 1
                if abs(x[i + m] - x[j + m]) <= r:
                    A += 1
    return -np.log(A / B)


@case(reals(700), reals(700))
def kendall(x, y):
    c = 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            c += np.sign(x[i] - x[j]) * np.sign(y[i] - y[j])
    return c


@case(reals(4000))
def gini(x):
    t = 0.0
    for i, xi in enumerate(x[:-1], 1):
        t += np.sum(np.abs(xi - x[i:]))
    return t / (len(x) ** 2 * np.mean(x))


@case(reals(500, 100), reals(500, 100) + 3, reals(500, 100), reals(500, 100))
def thomas2d(a, b, c, d):
    n, m = d.shape
    x = np.zeros((n, m))
    for i in range(n):
        cp = np.zeros(m)
        dp = np.zeros(m)
        cp[0] = c[i, 0] / b[i, 0]
        dp[0] = d[i, 0] / b[i, 0]
        for k in range(1, m):
            den = b[i, k] - a[i, k] * cp[k - 1]
            cp[k] = c[i, k] / den
            dp[k] = (d[i, k] - a[i, k] * dp[k - 1]) / den
        x[i, -1] = dp[-1]
        for k in range(m - 2, -1, -1):
            x[i, k] = dp[k] - cp[k] * x[i, k + 1]
    return x


@case(reals(150, 150) > 1.0, 180)
def hough(edges, nt):
    h, w = edges.shape
    diag = int(np.ceil(np.hypot(h, w)))
    th = np.linspace(0, np.pi, nt)
    co = np.cos(th)
    si = np.sin(th)
    acc = np.zeros((2 * diag + 1, nt), dtype=np.int64)
    for y in range(h):
        for x in range(w):
            if edges[y, x]:
                for t in range(nt):
                    acc[int(x * co[t] + y * si[t] + diag), t] += 1
    return acc


@case(integers(64, 500, 500).astype(np.uint8), 64)
def glcm(img, levels):
    P = np.zeros((levels, levels), dtype=np.int64)
    for i in range(img.shape[0]):
        for j in range(img.shape[1] - 1):
            P[img[i, j], img[i, j + 1]] += 1
    return P


@case(reals(50000), 0.1, 0.1, 0.8)
def garch(r, w, a, b):
    s = np.empty(len(r))
    s[0] = np.var(r)
    for t in range(1, len(r)):
        s[t] = w + a * r[t - 1] ** 2 + b * s[t - 1]
    return 0.5 * np.sum(np.log(s) + r**2 / s)


@case(100.0, 100.0, 0.05, 0.2, 800)
def binomial(S, K, r, sig, n):
    dt = 1.0 / n
    u = math.exp(sig * math.sqrt(dt))
    d = 1 / u
    p = (math.exp(r * dt) - d) / (u - d)
    v = np.zeros(n + 1)
    for j in range(n + 1):
        v[j] = max(K - S * u**j * d ** (n - j), 0.0)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1):
            v[j] = math.exp(-r * dt) * (p * v[j + 1] + (1 - p) * v[j])
    return v[0]


@case(reals(500), np.linspace(0.01, 1.2, 500), 0.95)
def bellmanop(V, grid, beta):
    out = np.empty_like(V)
    for i in range(len(grid)):
        best = -10000000000.0
        for j in range(len(grid)):
            c = grid[i] ** 0.3 - grid[j]
            if c > 0:
                val = np.log(c) + beta * V[j]
                if val > best:
                    best = val
        out[i] = best
    return out


@case(reals(200), reals(200), reals(200), reals(80), reals(60))
def idw(px, py, pv, gx, gy):
    out = np.empty((len(gy), len(gx)))
    for i in range(len(gy)):
        for j in range(len(gx)):
            w = 1.0 / ((px - gx[j]) ** 2 + (py - gy[i]) ** 2 + 1e-09)
            out[i, j] = np.sum(w * pv) / np.sum(w)
    return out


@case(reals(22, 22), reals(22, 22, 22, 22))
def fourindex(C, G):
    n = len(C)
    F = np.zeros((n, n))
    for p in range(n):
        for q in range(n):
            for r in range(n):
                for s in range(n):
                    F[p, q] += C[r, s] * (2 * G[p, q, r, s] - G[p, r, q, s])
    return F


@case(reals(100, 100, 9), np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1]))
def lbm(f, cx, cy):
    nx, ny, q = f.shape
    g = np.empty_like(f)
    for i in range(nx):
        for j in range(ny):
            rho = 0.0
            ux = 0.0
            uy = 0.0
            for k in range(q):
                rho += f[i, j, k]
                ux += cx[k] * f[i, j, k]
                uy += cy[k] * f[i, j, k]
            ux /= rho
            uy /= rho
            for k in range(q):
                cu = 3 * (cx[k] * ux + cy[k] * uy)
                eq = rho / 9 * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
                g[(i + cx[k]) % nx, (j + cy[k]) % ny, k] = f[i, j, k] - 1.2 * (f[i, j, k] - eq)
    return g


@case(np.where(reals(1000, 20) > 1, np.nan, reals(1000, 20)), 15)
def nanrollmean(a, w):
    out = np.full(a.shape, np.nan)
    for j in range(a.shape[1]):
        for i in range(w, a.shape[0]):
            s = 0.0
            c = 0
            for k in range(i - w, i):
                if not np.isnan(a[k, j]):
                    s += a[k, j]
                    c += 1
            if c > 0:
                out[i, j] = s / c
    return out


@case(reals(600, 600))
def symmetrize(A):
    n = len(A)
    for i in range(n):
        for j in range(i):
            A[i, j] = A[j, i] = 0.5 * (A[i, j] + A[j, i])


@case(reals(200, 300) > 0.6)
def jaccard(B):
    n = B.shape[0]
    out = np.ones((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            out[i, j] = np.sum(B[i] & B[j]) / np.sum(B[i] | B[j])
            out[j, i] = out[i, j]
    return out


@case(reals(400, 5))
def condensed(X):
    n = len(X)
    out = np.empty(n * (n - 1) // 2)
    k = 0
    for i in range(n):
        for j in range(i + 1, n):
            out[k] = np.sqrt(np.sum((X[i] - X[j]) ** 2))
            k += 1
    return out


@case(reals(500, 3) - 0.1, 50, 1.0)
def rdf(r, nb, L):
    h = np.zeros(nb)
    n = len(r)
    for i in range(n):
        for j in range(i + 1, n):
            d2 = 0.0
            for k in range(3):
                d = abs(r[i, k] - r[j, k])
                d = min(d, L - d)
                d2 += d * d
            b = int(math.sqrt(d2) / L * 2 * nb)
            if b < nb:
                h[b] += 2
    return h


@case(reals(400), reals(400, 400), reals(400))
def kuramoto(th, A, om):
    n = len(th)
    d = om.copy()
    for i in range(n):
        for j in range(n):
            d[i] += A[i, j] * np.sin(th[j] - th[i])
    return d


@case(reals(40), reals(40), reals(40))
def flatgrid(x, y, z):
    out = np.empty((len(x) * len(y) * len(z), 3))
    n = 0
    for a in x:
        for b in y:
            for c in z:
                out[n, 0] = a * np.cos(b)
                out[n, 1] = a * np.sin(b)
                out[n, 2] = np.exp(c * a)
                n += 1
    return out


@case(400)
def integrate2(n):
    h = 1.0 / n
    s = 0.0
    for i in range(n):
        for j in range(n):
            x = (i + 0.5) * h
            y = (j + 0.5) * h
            s += np.exp(-x * y) * np.cos(x + y)
    return s * h * h


@case(reals(150, 150), reals(150, 150), 10)
def gaussseidel(p, b, it):
    for _ in range(it):
        for i in range(1, p.shape[0] - 1):
            for j in range(1, p.shape[1] - 1):
                p[i, j] = 0.25 * (p[i + 1, j] + p[i - 1, j] + p[i, j + 1] + p[i, j - 1] - b[i, j])


@case(reals(150, 150), reals(150, 150), 10)
def redblack(p, b, it):
    for _ in range(it):
        for c in range(2):
            for i in range(1, p.shape[0] - 1):
                for j in range(1 + (i + c) % 2, p.shape[1] - 1, 2):
                    p[i, j] = 0.25 * (p[i + 1, j] + p[i - 1, j] + p[i, j + 1] + p[i, j - 1] - b[i, j])


@case(reals(300, 2), integers(300, 5000, 3))
def fem(nodes, tri):
    n = len(nodes)
    K = np.zeros((n, n))
    for e in range(len(tri)):
        x = nodes[tri[e], 0]
        y = nodes[tri[e], 1]
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * abs(b[0] * c[1] - b[1] * c[0]) + 0.001
        for i in range(3):
            for j in range(3):
                K[tri[e, i], tri[e, j]] += (b[i] * b[j] + c[i] * c[j]) / (4 * area)
    return K


@case(reals(5000) - 0.2, 30)
def legendre(x, n):
    P = np.zeros((n + 1, len(x)))
    for i in range(len(x)):
        P[0, i] = 1.0
        P[1, i] = x[i]
        for k in range(1, n):
            P[k + 1, i] = ((2 * k + 1) * x[i] * P[k, i] - k * P[k - 1, i]) / (k + 1)
    return P


@case(reals(20, 20), reals(20, 10), integers(10, 500))
def forward(A, B, obs):
    n = len(A)
    al = np.zeros((len(obs), n))
    al[0] = B[:, obs[0]] / n
    for t in range(1, len(obs)):
        for j in range(n):
            for i in range(n):
                al[t, j] += al[t - 1, i] * A[i, j] * B[j, obs[t]]
        al[t] /= al[t].sum()
    return al


@case(integers(4, 500), integers(4, 500))
def lcs(a, b):
    n, m = len(a), len(b)
    L = np.zeros((n + 1, m + 1), dtype=np.int64)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            if a[i - 1] == b[j - 1]:
                L[i, j] = L[i - 1, j - 1] + 1
            else:
                L[i, j] = max(L[i - 1, j], L[i, j - 1])
    return L[n, m]


@case(reals(500), reals(500))
def dtw(x, y):
    D = np.full((len(x) + 1, len(y) + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            D[i, j] = abs(x[i - 1] - y[j - 1]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[-1, -1]


@case(reals(400, 400), 0.01, 0.01)
def sor(u, dx2, dy2):
    nx, ny = u.shape
    for i in range(1, nx - 1):
        for j in range(1, ny - 1):
            u[i, j] = ((u[i + 1, j] + u[i - 1, j]) * dy2 + (u[i, j + 1] + u[i, j - 1]) * dx2) / (2 * (dx2 + dy2))


@case(reals(200, 300))
def seam(e):
    M = e.copy()
    r, c = e.shape
    for i in range(1, r):
        for j in range(c):
            lo = max(j - 1, 0)
            hi = min(j + 2, c)
            M[i, j] += np.min(M[i - 1, lo:hi])
    return M


@case(reals(120, 120), 2)
def localstd(a, r):
    out = np.zeros(a.shape)
    for i in range(r, a.shape[0] - r):
        for j in range(r, a.shape[1] - r):
            out[i, j] = a[i - r : i + r + 1, j - r : j + r + 1].std()
    return out


@case(reals(100, 100), reals(11, 11))
def ncc(img, t):
    h, w = t.shape
    out = np.zeros((img.shape[0] - h + 1, img.shape[1] - w + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            p = img[i : i + h, j : j + w]
            out[i, j] = np.sum(p * t) / np.sqrt(np.sum(p**2))
    return out


@case(reals(10000, 8), reals(10, 8))
def kmeansstep(X, C):
    lab = np.zeros(len(X), dtype=np.int64)
    for i in range(len(X)):
        lab[i] = np.argmin(((C - X[i]) ** 2).sum(axis=1))
    for k in range(len(C)):
        C[k] = X[lab == k].sum(axis=0) / max(1, (lab == k).sum())
    return lab


@case(reals(2000, 30), integers(2, 2000) * 1.0, 5)
def perceptron(X, y, ep):
    w = np.zeros(X.shape[1])
    for _ in range(ep):
        for xi, t in zip(X, y):  # noqa: B905  (Numba has no `strict`)
            p = 1 / (1 + np.exp(-np.dot(xi, w)))
            w += 0.01 * (t - p) * xi
    return w


@case(reals(15, 15, 10), reals(200, 10))
def som(W, X):
    h, w, _ = W.shape
    for x in X:
        dist = ((W - x) ** 2).sum(axis=2)
        k = np.argmin(dist)
        bi, bj = k // w, k % w
        for i in range(h):
            for j in range(w):
                g = np.exp(-((i - bi) ** 2 + (j - bj) ** 2) / 8.0)
                W[i, j] += 0.01 * g * (x - W[i, j])


@case(30000, 0.0001)
def lorenz(n, dt):
    out = np.empty((n, 3))
    s = np.array([1.0, 1.0, 1.0])
    for i in range(n):
        d = np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])
        s = s + dt * d
        out[i] = s
    return out


@case(reals(50) + 2, reals(50) + 2, 60)
def lyap(a, b, n):
    out = np.zeros((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            x = 0.5
            for k in range(n):
                r = a[i] if k % 2 == 0 else b[j]
                x = r * x * (1 - x)
                out[i, j] += np.log(abs(r * (1 - 2 * x)) + 1e-12)
    return out / n


@case(120)
def newtonfrac(n):
    out = np.zeros((n, n), dtype=np.int32)
    for i, x in enumerate(np.linspace(-1, 1, n)):
        for j, y in enumerate(np.linspace(-1, 1, n)):
            z = complex(x, y)
            k = 0
            while abs(z * z * z - 1) > 1e-06 and k < 30:
                z = z - (z * z * z - 1) / (3 * z * z)
                k += 1
            out[i, j] = k
    return out


@case(reals(300000), 0.3, 0.9)
def crossings(p, lo, hi):
    state = 0
    out = np.zeros(len(p), dtype=np.int8)
    for i in range(len(p)):
        if state == 0 and p[i] > hi:
            state = 1
        elif state == 1 and p[i] < lo:
            state = 0
        out[i] = state
    return out


@case(np.cumsum(reals(10000) - 0.6), 2.0, 2.0)
def firsthit(p, tp, sl):
    out = np.full(len(p), -1)
    for i in range(len(p)):
        for j in range(i + 1, len(p)):
            if p[j] >= p[i] + tp or p[j] <= p[i] - sl:
                out[i] = j
                break
    return out


@case(integers(1000, 200000), reals(200000), 1000)
def groupmax(g, v, n):
    out = np.full(n, -np.inf)
    cnt = np.zeros(n, dtype=np.int64)
    for i in range(len(g)):
        cnt[g[i]] += 1
        if v[i] > out[g[i]]:
            out[g[i]] = v[i]
    return out, cnt


@case(STARTS, STARTS + integers(300, 5000), 10000)
def intervals(s, e, n):
    out = np.zeros(n)
    for a, b in zip(s, e):  # noqa: B905
        out[a:b] += 1
    return out


@case(reals(10000), STARTS, STARTS + integers(100, 5000))
def segsum(x, starts, ends):
    out = np.empty(len(starts))
    for i in range(len(starts)):
        out[i] = x[starts[i] : ends[i]].sum()
    return out


@case(ROW_STARTS, integers(20000, ROW_STARTS[-1]), reals(ROW_STARTS[-1]), reals(20000))
def spmv(ptr, idx, val, x):
    y = np.zeros(len(ptr) - 1)
    for i in range(len(y)):
        for p in range(ptr[i], ptr[i + 1]):
            y[i] += val[p] * x[idx[p]]
    return y


@case(ROW_STARTS[:2001], integers(2000, ROW_STARTS[-1]), reals(ROW_STARTS[-1]), reals(2000, 32))
def spmm(ptr, idx, val, X):
    Y = np.zeros((len(ptr) - 1, X.shape[1]))
    for i in range(len(Y)):
        for p in range(ptr[i], ptr[i + 1]):
            for k in range(X.shape[1]):
                Y[i, k] += val[p] * X[idx[p], k]
    return Y


@case(700)
def triples(n):
    c = 0
    for a in range(1, n):
        for b in range(a, n):
            s = a * a + b * b
            r = int(s**0.5)
            if r * r == s:
                c += 1
    return c


@case(100000)
def digitsum(n):
    t = 0
    for i in range(n):
        while i > 0:
            t += i % 10
            i //= 10
    return t


@case(integers(2, 100, 64).astype(np.uint8), integers(2, 100, 64).astype(np.uint8))
def popcount(A, B):
    out = np.zeros((len(A), len(B)), dtype=np.int64)
    for i in range(len(A)):
        for j in range(len(B)):
            for k in range(A.shape[1]):
                if A[i, k] != B[j, k]:
                    out[i, j] += 1
    return out


@case(reals(200, 200) > 0.2)
def erode(m):
    out = np.zeros_like(m)
    for i in range(1, m.shape[0] - 1):
        for j in range(1, m.shape[1] - 1):
            out[i, j] = np.all(m[i - 1 : i + 2, j - 1 : j + 2])
    return out


@case(integers(256, 200, 200, 3).astype(np.uint8))
def rgb2hsv(img):
    out = np.empty(img.shape)
    for i in range(img.shape[0]):
        for j in range(img.shape[1]):
            r, g, b = img[i, j] / 255.0
            mx = max(r, g, b)
            mn = min(r, g, b)
            d = mx - mn
            if d == 0:
                h = 0.0
            elif mx == r:
                h = (g - b) / d % 6
            elif mx == g:
                h = (b - r) / d + 2
            else:
                h = (r - g) / d + 4
            out[i, j, 0] = h * 60
            out[i, j, 1] = 0.0 if mx == 0 else d / mx
            out[i, j, 2] = mx
    return out


@case(integers(256, 600, 800).astype(np.uint8), 128)
def threshold(img, t):
    for y in range(img.shape[0]):
        for x in range(img.shape[1]):
            img[y, x] = 255 if img[y, x] >= t else 0


@case(reals(1000), reals(1000), 0.3)
def tricube(x, y, f):
    out = np.zeros(len(x))
    for i in range(len(x)):
        w = np.clip(np.abs(x - x[i]) / f, 0, 1)
        w = (1 - w**3) ** 3
        sw, sx, sy = w.sum(), (w * x).sum(), (w * y).sum()
        b = (sw * (w * x * y).sum() - sx * sy) / (sw * (w * x * x).sum() - sx * sx)
        out[i] = (sy - b * sx) / sw + b * x[i]
    return out


@case(reals(120, 120) + np.eye(120) * 50, reals(120))
def gauss(A, b):
    A = A.copy()
    b = b.copy()
    n = len(b)
    for k in range(n - 1):
        for i in range(k + 1, n):
            f = A[i, k] / A[k, k]
            for j in range(k, n):
                A[i, j] -= f * A[k, j]
            b[i] -= f * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(A[i, i + 1 :], x[i + 1 :])) / A[i, i]
    return x


@case(reals(100, 100), reals(100, 100))
def matmul(A, B):
    C = np.zeros((A.shape[0], B.shape[1]))
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]
    return C


@case(reals(10000), reals(50))
def fir(x, h):
    y = np.zeros(len(x))
    for n in range(len(x)):
        for k in range(len(h)):
            if n - k >= 0:
                y[n] += h[k] * x[n - k]
    return y


@case(reals(10000), reals(10000), 32, 0.001)
def lms(x, d, m, mu):
    w = np.zeros(m)
    e = np.zeros(len(x))
    for n in range(m, len(x)):
        u = x[n - m : n][::-1]
        e[n] = d[n] - np.sum(w * u)
        w = w + mu * e[n] * u
    return e


@case(reals(100, 100), reals(100, 100), 0.2, 40)
def wave(u, up, c, steps):
    for _ in range(steps):
        un = np.zeros_like(u)
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                un[i, j] = (
                    2 * u[i, j] - up[i, j] + c * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - 4 * u[i, j])
                )
        up, u = u, un
    return u


@case(reals(40, 150), reals(40) * 3, 100)
def backproj(sino, th, n):
    img = np.zeros((n, n))
    for a in range(len(th)):
        c, s = np.cos(th[a]), np.sin(th[a])
        for i in range(n):
            for j in range(n):
                t = (i - n / 2) * c + (j - n / 2) * s + sino.shape[1] / 2
                k = int(t)
                if k >= 0 and k < sino.shape[1] - 1:
                    img[i, j] += sino[a, k] + (t - k) * (sino[a, k + 1] - sino[a, k])
    return img


@case(reals(800) * 180, reals(800) * 180, 200)
def splat(x, y, n):
    g = np.zeros((n, n))
    for p in range(len(x)):
        for i in range(max(0, int(x[p]) - 8), min(n, int(x[p]) + 9)):
            for j in range(max(0, int(y[p]) - 8), min(n, int(y[p]) + 9)):
                g[i, j] += np.exp(-((i - x[p]) ** 2 + (j - y[p]) ** 2) / 10)
    return g


@case(reals(900, 2))
def closest(P):
    best = np.inf
    bi = bj = -1
    for i in range(len(P)):
        for j in range(i + 1, len(P)):
            d = (P[i, 0] - P[j, 0]) ** 2 + (P[i, 1] - P[j, 1]) ** 2
            if d < best:
                best, bi, bj = d, i, j
    return best, bi, bj


@case(reals(400, 3), 0.1)
def neighbours(P, r):
    out = []
    for i in range(len(P)):
        for j in range(i + 1, len(P)):
            if np.sum((P[i] - P[j]) ** 2) < r * r:
                out.append((i, j))
    return out


@case(reals(600, 600), rng.permutation(600))
def twoopt(D, t):
    best = 0.0
    bi = bj = 0
    n = len(t)
    for i in range(1, n - 2):
        for j in range(i + 1, n - 1):
            d = D[t[i - 1], t[j]] + D[t[i], t[j + 1]] - D[t[i - 1], t[i]] - D[t[j], t[j + 1]]
            if d < best:
                best = d
                bi = i
                bj = j
    return best, bi, bj


@case(np.sort(reals(40, 100, 100), 0)[::-1].copy(), reals(40), 0.5)
def timeloop(T, P, q):
    out = np.zeros(T.shape[1:])
    for i in range(T.shape[1]):
        for j in range(T.shape[2]):
            for k in range(T.shape[0] - 1):
                if T[k, i, j] >= q and T[k + 1, i, j] < q:
                    out[i, j] = P[k] + (P[k + 1] - P[k]) * (q - T[k, i, j]) / (T[k + 1, i, j] - T[k, i, j])
                    break
    return out


@case(reals(60, 80, 80), reals(60))
def trend(Y, t):
    out = np.empty(Y.shape[1:])
    for i in range(Y.shape[1]):
        for j in range(Y.shape[2]):
            y = Y[:, i, j]
            out[i, j] = ((t - t.mean()) * (y - y.mean())).sum() / ((t - t.mean()) ** 2).sum()
    return out


@case(integers(5, 256, 256) * 1.0)
def mutual(H):
    p = H / H.sum()
    px = p.sum(axis=1)
    py = p.sum(axis=0)
    mi = 0.0
    for i in range(p.shape[0]):
        for j in range(p.shape[1]):
            if p[i, j] > 0:
                mi += p[i, j] * np.log2(p[i, j] / (px[i] * py[j]))
    return mi


@case(reals(200, 3), reals(100, 3))
def biot(pts, wire):
    B = np.zeros(pts.shape)
    for i in range(len(pts)):
        for k in range(len(wire) - 1):
            dl = wire[k + 1] - wire[k]
            r = pts[i] - wire[k]
            B[i] += np.cross(dl, r) / np.linalg.norm(r) ** 3
    return B


@case(np.sort(reals(700)) * 50, 0.5, 0.3, 1.0)
def hawkes(t, mu, a, b):
    ll = 0.0
    for i in range(len(t)):
        s = 0.0
        for j in range(i):
            s += np.exp(-b * (t[i] - t[j]))
        ll += np.log(mu + a * s)
    return ll


@case(integers(1000, 200000))
def countsort(a):
    c = np.zeros(a.max() + 1, dtype=np.int64)
    for v in a:
        c[v] += 1
    out = np.empty_like(a)
    k = 0
    for v in range(len(c)):
        for _ in range(c[v]):
            out[k] = v
            k += 1
    return out
