"""Functions that call themselves. A model wrote them."""

import math

import numpy as np

from idioms import case, complexes, reals


@case(25)
def fibonacci(n):
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


@case(2, 200)
def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


@case(5.5, 12, 0, np.arange(20.0))
def bspline(x, degree, i, t):
    if degree == 0:
        return 1.0 if t[i] <= x < t[i + 1] else 0.0
    left = (x - t[i]) / (t[i + degree] - t[i]) * bspline(x, degree - 1, i, t)
    return left + (t[i + degree + 1] - x) / (t[i + degree + 1] - t[i + 1]) * bspline(x, degree - 1, i + 1, t)


@case(0.0, 3.0, 1e-7)
def adaptive(a, b, tolerance):
    middle = (a + b) / 2
    coarse, fine = (b - a) * (math.sqrt(a) + math.sqrt(b)) / 2, (b - a) * math.sqrt(middle)
    if abs(coarse - fine) < tolerance or b - a < 1e-9:
        return (coarse + 2 * fine) / 3
    return adaptive(a, middle, tolerance / 2) + adaptive(middle, b, tolerance / 2)


@case(np.arange(1, 26), 0, 60)
def subsets(weights, start, limit):
    total = 1
    for i in range(start, len(weights)):
        if weights[i] <= limit:
            total += subsets(weights, i + 1, limit - weights[i])
    return total


@case(np.zeros(8, int), 0)
def queens(columns, row):
    if row == len(columns):
        return 1
    count = 0
    for column in range(len(columns)):
        free = True
        for r in range(row):
            if columns[r] == column or abs(columns[r] - column) == row - r:
                free = False
                break
        if free:
            columns[row] = column
            count += queens(columns, row + 1)
    return count


@case(reals(20000))
def pairwise(x):
    if len(x) == 1:
        return x[0]
    return pairwise(x[: len(x) // 2]) + pairwise(x[len(x) // 2 :])


@case(reals(5000))
def mergesort(x):
    if len(x) < 2:
        return x.copy()
    left, right = mergesort(x[: len(x) // 2]), mergesort(x[len(x) // 2 :])
    out, i, j = np.empty(len(x)), 0, 0
    for k in range(len(x)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k] = left[i]
            i += 1
        else:
            out[k] = right[j]
            j += 1
    return out


@case(complexes(2048))
def fft(x):
    if len(x) == 1:
        return x.copy()
    even, odd = fft(x[::2].copy()), fft(x[1::2].copy())
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(x))
    return np.concatenate((even + odd, even - odd))


@case(reals(7, 7))
def cofactors(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        minor = np.empty((len(a) - 1, len(a) - 1))
        minor[:, :j] = a[1:, :j]
        minor[:, j:] = a[1:, j + 1 :]
        total += (1 - 2 * (j % 2)) * a[0, j] * cofactors(minor)
    return total
