"""Exported models in LiteRT, on one thread, beside what TensorFlow's converter makes of the same work."""

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from timing import report, seconds_per_call

import taut

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
HEIGHT, WIDTH, SIDE = 480, 640, 224


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def top_five(x):
    p = softmax(x)
    best = np.argsort(-p, axis=-1)[:, :5]
    return np.take_along_axis(p, best, -1), best


def top_five_reversed(x):
    p = softmax(x)
    best = np.argsort(p, axis=-1)[:, ::-1][:, :5]
    return np.take_along_axis(p, best, -1), best


def top_five_of_one(x):
    p = softmax(x)[0]
    best = p.argsort()[-5:][::-1]
    return p[best][None], best


def top_five_logits(x):
    best = np.argsort(-x, axis=-1)[:, :5]
    return np.take_along_axis(softmax(x), best, -1), best


def normalised(pixels):
    return (pixels / 255 - MEAN) / STD


def nearest(frame):
    rows, columns = (np.arange(SIDE) * length // SIDE for length in frame.shape[:2])
    return normalised(frame[rows[:, None], columns].astype(np.float32))


def neighbours(length):
    places = np.clip((np.arange(SIDE, dtype=np.float32) + 0.5) * length / SIDE - 0.5, 0, length - 1)
    low = places.astype(np.int32)
    return low, np.minimum(low + 1, length - 1), places - low.astype(np.float32)


def bilinear(frame):
    (top, bottom, down), (left, right, across) = map(neighbours, frame.shape[:2])
    pixels = frame.astype(np.float32)
    rows = pixels[top] * (1 - down[:, None, None]) + pixels[bottom] * down[:, None, None]
    return normalised(rows[:, left] * (1 - across[:, None]) + rows[:, right] * across[:, None])


def corners(frame):
    pixels = frame.astype(np.float32)
    (top, bottom, down), (left, right, across) = map(neighbours, pixels.shape[:2])

    def between(rows):
        return rows[:, left] * (1 - across[:, None]) + rows[:, right] * across[:, None]

    upper, lower = between(pixels[top]), between(pixels[bottom])
    return normalised(upper * (1 - down[:, None, None]) + lower * down[:, None, None])


def their_top_five(x):
    return tuple(tf.math.top_k(tf.nn.softmax(x), 5))


def their_nearest(frame):
    for axis in (0, 1):
        frame = tf.gather(frame, tf.range(SIDE) * tf.shape(frame)[axis] // SIDE, axis=axis)
    return normalised(tf.cast(frame, tf.float32))


def their_bilinear(frame):
    return normalised(tf.image.resize(tf.cast(frame, tf.float32), (SIDE, SIDE)))


def loaded(model, array):
    interpreter = Interpreter(model_content=model, num_threads=1)
    (index,) = (detail["index"] for detail in interpreter.get_input_details())
    interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, array)
    interpreter.invoke()
    results = (interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details())
    return interpreter.invoke, next(result for result in results if result.dtype == np.float32)


def race(ours, theirs, shape, array):
    spec = tf.TensorSpec([None if isinstance(dim, str) else dim for dim in shape], array.dtype)
    function = tf.function(theirs, autograph=False)
    converted = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(spec)], function)
    exported = taut.export.tflite(ours, schemas=[taut.Schema(shape, array.dtype)])
    (run, actual), (peer, expected) = loaded(exported, array), loaded(converted.convert(), array)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    name = f"{ours.__name__}, {'x'.join(map(str, shape))}: {theirs.__name__}"
    times = np.min([[seconds_per_call(run), seconds_per_call(peer)] for _ in range(3)], axis=0)
    report(name, *times, goal=round(1 / 1.3, 2))


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for shape, rows in [((1, 1000), 1), ((64, 1000), 64), (("n", 1000), 64)]:
        logits = generator.standard_normal((rows, 1000), "float32")
        race(softmax, tf.nn.softmax, shape, logits)
        race(top_five, their_top_five, shape, logits)
        race(top_five_reversed, their_top_five, shape, logits)
    race(top_five_of_one, their_top_five, (1, 1000), logits[:1])
    race(top_five_logits, their_top_five, (64, 1000), logits)
    picture = generator.integers(0, 256, (HEIGHT, WIDTH, 3), "uint8")
    race(nearest, their_nearest, picture.shape, picture)
    race(nearest, their_nearest, ("h", "w", 3), picture)
    race(bilinear, their_bilinear, picture.shape, picture)
    race(corners, their_bilinear, picture.shape, picture)
    race(corners, their_bilinear, ("h", "w", 3), picture)
    race(bilinear, their_bilinear, ("h", "w", 3), picture)
