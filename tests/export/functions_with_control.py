"""Functions with branches, loops and selections, written as people write them."""

import heapq

import numpy as np


def overlap(box, others):
    low, high = np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])
    shared = np.clip(high - low, 0, None).prod(axis=1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared)


def shrinking(boxes, scores, threshold=0.3):
    x1, y1, x2, y2 = boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3]
    areas = (x2 - x1 + 1) * (y2 - y1 + 1)
    order = scores.argsort()[::-1]
    keep = []
    while order.size > 0:
        i = order[0]
        keep.append(i)
        w = np.maximum(0.0, np.minimum(x2[i], x2[order[1:]]) - np.maximum(x1[i], x1[order[1:]]) + 1)
        h = np.maximum(0.0, np.minimum(y2[i], y2[order[1:]]) - np.maximum(y1[i], y1[order[1:]]) + 1)
        ratio = w * h / (areas[i] + areas[order[1:]] - w * h)
        order = order[np.where(ratio <= threshold)[0] + 1]
    return keep


def masked(boxes, scores):
    order = np.argsort(-scores)
    suppressed = np.zeros(len(boxes), bool)
    keep = np.zeros(len(boxes), bool)
    for i in order:
        if suppressed[i]:
            continue
        keep[i] = True
        suppressed |= overlap(boxes[i], boxes) > 0.3
    return keep


def without_branches(boxes, scores):
    boxes = boxes[np.argsort(-scores)]
    keep = np.ones(len(boxes), bool)
    for i in range(len(boxes)):
        keep[i + 1 :] &= ~(keep[i] & (overlap(boxes[i], boxes[i + 1 :]) > 0.3))
    return boxes[keep]


def by_elements(boxes, scores):
    n, order, zero = len(boxes), np.argsort(-scores), np.float32(0)
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    suppressed, keep = np.zeros(n, np.int32), []
    for a in range(n):
        i = order[a]
        if suppressed[i] == 1:
            continue
        keep.append(int(i))
        for b in range(a + 1, n):
            j = order[b]
            w = max(zero, min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0]))
            h = max(zero, min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1]))
            if not suppressed[j] and w * h / (areas[i] + areas[j] - w * h) > 0.3:
                suppressed[j] = 1
    return np.array(keep, dtype=np.int64)


def deleting(boxes, scores):
    if len(boxes) == 0:
        return []
    pick, places = [], np.argsort(scores)
    while len(places) > 0:
        last = len(places) - 1
        pick.append(places[last])
        ratio = overlap(boxes[places[last]], boxes[places[:last]])
        places = np.delete(places, np.concatenate(([last], np.where(ratio > 0.3)[0])))
    return boxes[pick].astype("int")


def padded(boxes, scores, most=5):
    scores, chosen, count = scores.copy(), np.full(most, -1), 0
    while count < most and len(scores):
        best = scores.argmax()
        if scores[best] < 0.2:
            break
        chosen[count] = best
        count += 1
        scores[overlap(boxes[best], boxes) > 0.3] = -1
    return {"chosen": chosen, "count": count}


def by_class(boxes, scores):
    sure = scores > 0.4
    boxes, scores = boxes[sure], scores[sure]
    classes, keep = (boxes[:, 0] // 20).astype(np.int32), np.zeros(len(boxes), bool)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        keep[members[shrinking(boxes[members], scores[members])]] = True
    return boxes[keep], scores[keep], classes[keep]


def soft(boxes, scores):
    boxes, scores = boxes.copy(), scores.copy()
    for i in range(len(boxes)):
        best = i + np.argmax(scores[i:])
        boxes[[i, best]] = boxes[[best, i]]
        scores[i], scores[best] = scores[best], scores[i]
        scores[i + 1 :] *= np.exp(-(overlap(boxes[i], boxes[i + 1 :]) ** 2) / 0.5)
    return boxes, scores


def with_lists(boxes, scores):
    order, rows = np.argsort(-scores).tolist(), []
    while order:
        best = order.pop(0)
        rows.append([*boxes[best], scores[best]])
        order = [other for other in order if overlap(boxes[best], boxes[other][None])[0] <= 0.3]
    return np.array(rows)


def joining(boxes, scores):
    parts, keep, classes = [], [], (boxes[:, 0] // 20).astype(np.int32)
    for label in np.unique(classes):
        (members,) = np.where(classes == label)
        kept = members[shrinking(boxes[members], scores[members])[:2]]
        parts.append(boxes[kept])
        keep.extend(kept)
    return np.concatenate(parts) if parts else np.zeros((0, 4), "float32"), keep


SUPPRESSIONS = [shrinking, masked, without_branches, by_elements, deleting, padded, by_class, soft, with_lists, joining]
RECURRENT = np.random.default_rng(0).normal(size=(3, 3)).astype("float32") / 2


def scaled(x):
    if x.max() > 1:
        x = x / 255
    return x


def upright(x):
    height, width = x.shape
    if height > width:
        return x.T
    return x * 2 if height == 2 else x[::-1, 1:]


def root(x):
    x = abs(x) + 1
    guess, steps = np.ones_like(x), 0
    while np.abs(guess * guess - x).max() > 1e-2:
        guess = (guess + x / guess) / 2
        steps += 1
    return guess, steps


def scan(x):
    state, out = np.zeros(3, "float32"), np.empty_like(x)
    for t in range(len(x)):
        state = np.tanh(RECURRENT @ state + x[t])
        out[t] = state
    return out, state


def columns(x):
    out = np.zeros((3, len(x)), x.dtype)
    for t, row in enumerate(x):
        out[:, t] = row + (out[:, t - 1] / 2 if t else row)
    out[::2, ::2] = 7
    return out


def smoothed(x):
    old, new = x.copy(), x.copy()
    for _ in range(11):
        new[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
        old, new = new, old
    return old


def searched(x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] > 1.2:
                return i, j
            if x[i, j] < -1:
                break
        else:
            x[i] = 0
    return -1, int((x == 0).sum())


def graded(x):
    total = x.sum()
    if total > 10 or total < -10:
        grade = 3
    elif total > 0 and x[0, 0] > 0:
        grade = 2
    else:
        grade = int(total > 0)
    return grade, np.argwhere(x > 0.5), x[x < 0]


def cropped(x):
    rows = np.where(x[:, 0] > 0)[0]
    if not rows.size:
        return np.zeros((0, 3))
    return x[rows[0] : rows[-1] + 1]


def peaks(x):
    found, best, highest = [], -1, None
    for i in range(1, len(x) - 1):
        if x[i - 1, 0] < x[i, 0] > x[i + 1, 0]:
            found.append(x[i, 0])
            if highest is None or x[i, 0] > highest:
                best, highest = i, x[i, 0]
    return found, best


def stacked(x):
    state, states, previous = 0.0, [], None
    for row in x:
        state = np.tanh(row - state)
        states.append(state if previous is None else state - previous + states[-1])
        previous = row
    return np.stack(states, axis=1), x.T.reshape(-1)


def masking(x):
    wanted = x[0] > 0
    x[:, wanted] = x[:, wanted] * max(0, x[0, 0])
    return (x[..., wanted], x, *np.where(x > 1))


def one_overlap(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union > 0 else 0.0


def with_a_set(boxes, scores):
    order, gone, keep = sorted(range(len(scores)), key=lambda k: scores[k] // 0.25, reverse=True), set(), []
    for best in order:
        if best not in gone:
            keep.insert(-1, best)
            gone.update([k for k in order if k not in keep and one_overlap(boxes[best], boxes[k]) > 0.3])
    keep.reverse()
    return keep


def against_the_kept(boxes, scores):
    kept = []
    for box in boxes[np.argsort(-scores)]:
        if all(one_overlap(box, other) < 0.3 for other in kept):
            kept.append(box)
    return np.array(kept)


def at_once(boxes, scores):
    """It has a slice of one row that broadcasts, and a maximum of what may be empty."""
    order = np.argsort(-scores)
    alive = [np.abs(boxes[order[k : k + 1]] - boxes[order[:k]]).max(1).min(initial=99) > 9 for k in range(len(order))]
    return order[np.array(alive, bool)], (scores > 2)[scores > 2].astype(int).max(initial=-3)


def padding(x):
    widths = (len(x) % 3, 7), (1, len(x))
    modes = [np.pad(x, widths, mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
    return *modes, np.pad(x[x[:, 0] > 9], len(x), constant_values=(1, 2)), x[np.ix_(x[:, 0] > 9, [0, 2])]


def queued(x):
    heap = []
    for row in x:
        heapq.heappush(heap, row[0])
    ranks = [int(value) for value in x[:, 1]]
    ranks.sort()
    return heap, ranks, ranks.index(int(x[0, 1])), *np.unravel_index(x.argmax(), x.shape)


MATRICES = [scaled, upright, root, scan, stacked, masking, columns, smoothed, searched, graded, cropped, peaks]
MATRICES += [padding, queued]
SUPPRESSIONS += [with_a_set, against_the_kept, at_once]
