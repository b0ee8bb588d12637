"""A network as a list of steps that one kernel runs.

Each row has a line of numbers to work in. It starts with the inputs, and each step fills a further range of it.
"""

from typing import Any, NamedTuple

import numpy as np

from deepcross.kernels import Doubles, Floats, Longs, inline, kernel
from deepcross.model.product import PANEL, multiply, packed

LINEAR, LINEAR_RELU, TAKE, SCALE, ADD, MULTIPLY, RELU, TANH, SOFTMAX, NORMALISE = range(10)


class _Step(NamedTuple):
    operation: int
    out: Longs
    inputs: list[Longs]
    constants: Any


class Program(NamedTuple):
    steps: Longs
    """For each: the operation, where its output starts, its size, the same of its input, and its second operand."""
    numbers: Floats
    width: int
    """Of a line."""
    result: int
    outputs: int


class Builder:
    """A value is the array of its places in the line, so rearranging one costs nothing."""

    def __init__(self, inputs: int) -> None:
        self._steps: list[_Step] = []
        self._width = inputs

    def step(self, operation: int, *inputs: Longs, constants: Any = (), size: int | None = None) -> Longs:
        """Without `size`, the result has the shape of the inputs."""
        read = [places.flatten() if operation == TAKE else self._in_order(places) for places in inputs]
        start = self._width + -self._width % PANEL
        out = np.arange(start, start + (size or len(read[0])))
        self._steps.append(_Step(operation, out, read, constants))
        self._width = start + len(out)
        return out.reshape((1, -1) if size else inputs[0].shape).copy()

    def linear(self, x: Longs, weight: Doubles, bias: Any = 0) -> Longs:
        layer = np.column_stack([weight, np.broadcast_to(bias, len(weight))]).astype(np.float64)
        return self.step(LINEAR, x, constants=layer, size=len(weight))

    def scale(self, x: Longs, scale: Any = 1, shift: Any = 0) -> Longs:
        x, scale, shift = np.broadcast_arrays(x, scale, shift)
        if before := self._linear_that_gave(x):
            layer = before.constants * scale.reshape(-1, 1)
            return self.linear(before.inputs[0], layer[:, :-1], layer[:, -1] + shift.ravel()).reshape(x.shape)
        return self.step(SCALE, x, constants=[scale, shift])

    def relu(self, x: Longs) -> Longs:
        if before := self._linear_that_gave(x):
            return self.step(LINEAR_RELU, *before.inputs, constants=before.constants, size=x.size).reshape(x.shape)
        return self.step(RELU, x)

    def program(self, result: Longs) -> Program:
        """The steps that `result` needs."""
        result = self._in_order(result)
        needed, steps, parts = np.zeros(self._width, bool), [], [np.zeros(0, np.float32)]
        needed[result] = True
        for operation, out, inputs, constants in reversed(self._steps):
            if needed[out].any():
                needed[np.concatenate(inputs)] = True
                second = inputs[1][0] if len(inputs) > 1 else sum(map(len, parts))
                steps.append((operation, out[0], len(out), inputs[0][0], len(inputs[0]), second))
                part = np.ravel(packed(constants) if operation <= LINEAR_RELU else constants).astype(np.float32)
                part = inputs[0].astype(np.uint32).view(np.float32) if operation == TAKE else part
                parts.append(np.pad(part, (0, -len(part) % PANEL)))
        size = sum(map(len, parts))
        room = np.empty(size + PANEL, np.float32)
        aligned = -room.ctypes.data // room.itemsize % PANEL  # A load that spans two cache lines counts twice.
        numbers = np.concatenate(parts, out=room[aligned : aligned + size])
        width = self._width + -self._width % PANEL
        return Program(np.array(steps[::-1], np.int64).reshape(-1, 6), numbers, width, int(result[0]), len(result))

    def _in_order(self, places: Longs) -> Longs:
        return places.flatten() if (np.diff(places.ravel()) == 1).all() else self.step(TAKE, places).ravel()

    def _linear_that_gave(self, x: Longs) -> _Step | None:
        return next((s for s in self._steps if s.operation == LINEAR and np.array_equal(s.out, x.ravel())), None)


@inline
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, to float32's precision. Unlike a call, it runs on whole vectors."""
    limit = np.float32(9)
    x = limit if x > limit else -limit if x < -limit else x
    above, below = np.float32(29), np.float32(1)
    for level in range(14):
        above, below = np.float32(27 - 2 * level) * above + x * x * below, above
    return x * below / above


@kernel
def run(steps: Longs, numbers: Floats, work: Floats) -> None:
    """`work` has a line for each row."""
    places, rows = numbers.view(np.uint32), np.uint64(len(work))
    for at in range(len(steps)):
        operation, out, size = steps[at, 0], np.uint64(steps[at, 1]), np.uint64(steps[at, 2])
        x, y = np.uint64(steps[at, 3]), np.uint64(steps[at, 5])
        if operation <= LINEAR_RELU:
            floor = np.float32(0 if operation == LINEAR_RELU else -np.inf)
            multiply(work, numbers, steps[at, 5], steps[at, 3], steps[at, 4], steps[at, 1], steps[at, 2], floor)
            continue
        for row in range(rows):
            if operation == TAKE:
                for k in range(size):
                    work[row, out + k] = work[row, places[y + k]]
            elif operation == SCALE:
                for k in range(size):
                    work[row, out + k] = work[row, x + k] * numbers[y + k] + numbers[y + size + k]
            elif operation == ADD:
                for k in range(size):
                    work[row, out + k] = work[row, x + k] + work[row, y + k]
            elif operation == MULTIPLY:
                for k in range(size):
                    work[row, out + k] = work[row, x + k] * work[row, y + k]
            elif operation == RELU:
                for k in range(size):
                    work[row, out + k] = np.float32(0) if work[row, x + k] < 0 else work[row, x + k]
            elif operation == TANH:
                for k in range(size):
                    work[row, out + k] = _tanh(work[row, x + k])
            elif operation == SOFTMAX:
                _softmax(work[row, x : x + size], work[row, out : out + size])
            else:
                _normalise(work[row, x : x + size], numbers[y], work[row, out : out + size])


@inline
def _softmax(x: Floats, out: Floats) -> None:
    largest, total = x[0], np.float32(0)
    for k in range(len(x)):
        largest = max(largest, x[k])
    for k in range(len(x)):
        out[k] = np.exp(x[k] - largest)
        total += out[k]
    for k in range(len(x)):
        out[k] /= total


@inline
def _normalise(x: Floats, epsilon: Any, out: Floats) -> None:
    mean = squares = np.float32(0)
    for k in range(len(x)):
        mean += x[k]
    for k in range(len(x)):
        out[k] = x[k] - mean / np.float32(len(x))
        squares += out[k] * out[k]
    for k in range(len(x)):
        out[k] /= np.sqrt(squares / np.float32(len(x)) + epsilon)
