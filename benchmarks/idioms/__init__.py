"""The functions that race_idioms.py times, each with its arguments."""

import numpy as np

rng = np.random.default_rng(0)


def case(*arguments):
    def note(function):
        function.arguments = arguments
        return function

    return note


def reals(*shape):
    return rng.random(shape) + 0.1


def singles(*shape):
    return rng.random(shape, np.float32)


def complexes(*shape):
    return reals(*shape) + 1j * reals(*shape)


def integers(end, *shape):
    return rng.integers(0, end, shape)


def octets(*shape):
    return rng.integers(0, 256, shape, np.uint8)
