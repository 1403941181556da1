"""Whole programs of the kind found in JAX's tutorials, each written once for secant and JAX.

A program takes a `Library` and gives a function and its arguments. Data and random numbers come from NumPy, so that
both libraries compute the same thing.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    xp: Any  # the NumPy-like namespace
    grad: Callable[..., Any]
    vmap: Callable[..., Any]
    hessian: Callable[..., Any]
    scan: Callable[..., Any]
    while_loop: Callable[..., Any]
    logsumexp: Callable[..., Any]
    solve_triangular: Callable[..., Any]
    written: Callable[..., Any]  # (x, index, value) -> x with x[index] = value


Program = Callable[[Library], tuple[Any, ...]]
PROGRAMS: dict[str, Program] = {}


def program(function: Program) -> Program:
    PROGRAMS[function.__name__.replace("_", "-")] = function
    return function


def normal(*shape: int, seed: int = 0, scale: float = 1) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def floats(*numbers: Any) -> np.ndarray:
    return np.array(numbers, np.float32)


def repeated(lib: Library, step: Callable[[Any], Any], state: Any, times: int) -> Any:
    return lib.scan(lambda state, _: (step(state), None), state, None, length=times)[0]


def runge_kutta(lib: Library, slope: Callable[[Any], Any], start: Any, dt: float, steps: int) -> Any:
    def step(y: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return lib.scan(step, start, None, length=steps)[1]


def predators_and_prey(lib: Library, rates: Any, start: Any, steps: int) -> Any:
    def slope(y: Any) -> Any:
        return lib.xp.stack([rates[0] * y[0] - rates[1] * y[0] * y[1], rates[2] * y[0] * y[1] - rates[3] * y[1]])

    return runge_kutta(lib, slope, start, 0.005, steps)


def perceptron(xp: Any, layers: list[Any], x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = xp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def first_layers(*widths: int) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = enumerate(itertools.pairwise(widths))
    return [(normal(m, n, seed=i, scale=m**-0.5), normal(n, seed=i, scale=0.1)) for i, (m, n) in pairs]


def squared_distances(xp: Any, x: Any, y: Any) -> Any:
    return xp.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1)


RATES = floats(1.5, 1, 0.75, 2)


@program
def ode(lib: Library) -> tuple[Any, ...]:
    return lambda rates, start: predators_and_prey(lib, rates, start, 5000), RATES, floats(1, 1)


@program
def ode_gradient(lib: Library) -> tuple[Any, ...]:
    def loss(rates: Any, start: Any) -> Any:
        return lib.xp.mean((predators_and_prey(lib, rates, start, 2000) - 2) ** 2)

    return lib.grad(loss), RATES, floats(1, 1)


@program
def ode_ensemble(lib: Library) -> tuple[Any, ...]:
    solve = lib.vmap(lambda rates, start: predators_and_prey(lib, rates, start, 500)[-1], in_axes=(None, 0))
    return solve, RATES, 1 + normal(1000, 2, scale=0.1)


@program
def ode_ensemble_gradient(lib: Library) -> tuple[Any, ...]:
    def loss(rates: Any, starts: Any) -> Any:
        return lib.xp.mean(lib.vmap(lambda start: predators_and_prey(lib, rates, start, 300))(starts) ** 2)

    return lib.grad(loss), RATES, 1 + normal(256, 2, scale=0.1)


@program
def pendulum_control(lib: Library) -> tuple[Any, ...]:
    def step(state: Any, torque: Any) -> tuple[Any, Any]:
        angle, speed = state
        speed = speed + 0.01 * (torque - lib.xp.sin(angle) - 0.1 * speed)
        return (angle + 0.01 * speed, speed), (angle - 1) ** 2 + 0.01 * torque**2

    return (
        lib.grad(lambda torques, start: lib.scan(step, (start[0], start[1]), torques)[1].sum()),
        normal(4000),
        floats(0, 0),
    )


@program
def neural_ode(lib: Library) -> tuple[Any, ...]:
    def loss(layers: Any, start: Any) -> Any:
        return lib.xp.mean(runge_kutta(lib, lambda y: perceptron(lib.xp, layers, y), start, 0.02, 50) ** 2)

    return lib.grad(loss), first_layers(2, 64, 64, 2), normal(32, 2)


@program
def gaussian_process(lib: Library) -> tuple[Any, ...]:
    xp = lib.xp

    def loss(logs: Any, x: Any, y: Any) -> Any:
        scale, length, noise = (xp.exp(logs[i]) for i in range(3))
        covariance = scale * xp.exp(-squared_distances(xp, x, x) / (2 * length**2)) + noise * xp.eye(x.shape[0])
        lower = xp.linalg.cholesky(covariance)
        return xp.sum(lib.solve_triangular(lower, y) ** 2) / 2 + xp.sum(xp.log(xp.diagonal(lower)))

    return lib.grad(loss), floats(0, 0, -1), normal(500, 3), normal(500, 1, seed=1)


@program
def n_body(lib: Library) -> tuple[Any, ...]:
    def step(state: Any) -> Any:
        position, velocity = state
        gaps = position[None, :, :] - position[:, None, :]
        pulls = (lib.xp.sum(gaps**2, axis=-1) + 0.1) ** -1.5
        velocity = velocity + 1e-3 * lib.xp.sum(gaps * pulls[:, :, None], axis=1)
        return position + 1e-3 * velocity, velocity

    return lambda x, v: repeated(lib, step, (x, v), 5), normal(512, 3), normal(512, 3, seed=1)


@program
def k_means(lib: Library) -> tuple[Any, ...]:
    xp = lib.xp

    def fit(points: Any, centres: Any) -> Any:
        def step(centres: Any) -> Any:
            nearest = xp.argmin(squared_distances(xp, points, centres), axis=1)
            members = (nearest[:, None] == xp.arange(centres.shape[0])).astype(xp.float32)
            return members.T @ points / xp.maximum(members.sum(axis=0), 1)[:, None]

        return repeated(lib, step, centres, 5)

    centres = normal(10, 8, scale=4)
    return fit, np.tile(centres, (1000, 1)) + normal(10000, 8, seed=1), centres + 0.5


def logistic_loss(xp: Any, weights: Any, x: Any, y: Any) -> Any:
    logits = x @ weights
    return xp.sum(xp.logaddexp(0.0, logits) - y * logits) + xp.sum(weights**2) / 2


def labelled(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    x = normal(rows, columns)
    return x, (x @ normal(columns, seed=1) + normal(rows, seed=2) > 0).astype(np.float32)


@program
def logistic_regression(lib: Library) -> tuple[Any, ...]:
    def gradient(weights: Any, x: Any, y: Any) -> Any:
        return lib.grad(lambda w: logistic_loss(lib.xp, w, x, y))(weights)

    return lambda w, x, y: repeated(lib, lambda w: w - 1e-4 * gradient(w, x, y), w, 30), normal(50), *labelled(5000, 50)


@program
def newton(lib: Library) -> tuple[Any, ...]:
    def fit(weights: Any, x: Any, y: Any) -> Any:
        def loss(w: Any) -> Any:
            return logistic_loss(lib.xp, w, x, y)

        return repeated(lib, lambda w: w - lib.xp.linalg.solve(lib.hessian(loss)(w), lib.grad(loss)(w)), weights, 5)

    return fit, normal(20, scale=0.01), *labelled(2000, 20)


def hamiltonian_monte_carlo(lib: Library, energy: Callable[[Any], Any], start: Any, draws: Any, dt: float) -> Any:
    xp, force = lib.xp, lib.grad(energy)

    def leapfrog(state: Any) -> Any:
        position, momentum = state
        momentum = momentum - dt / 2 * force(position)
        position = position + dt * momentum
        return position, momentum - dt / 2 * force(position)

    def step(position: Any, draw: Any) -> tuple[Any, Any]:
        momentum, threshold = draw
        proposal, last = repeated(lib, leapfrog, (position, momentum), 10)
        rise = energy(proposal) + xp.sum(last**2) / 2 - energy(position) - xp.sum(momentum**2) / 2
        position = xp.where(rise < threshold, proposal, position)
        return position, position

    return lib.scan(step, start, draws)[1]


@program
def hmc(lib: Library) -> tuple[Any, ...]:
    def energy(x: Any) -> Any:
        return lib.xp.sum(x**2) / 2 + lib.xp.sum(lib.xp.log1p((x[1:] - x[:-1]) ** 2)) / 8

    draws = normal(500, 10, seed=1), 0.5 + np.abs(normal(500, seed=2))
    return lambda start, draws: hamiltonian_monte_carlo(lib, energy, start, draws, 0.1), normal(10), draws


@program
def hmc_regression(lib: Library) -> tuple[Any, ...]:
    def sample(start: Any, draws: Any, x: Any, y: Any) -> Any:
        return hamiltonian_monte_carlo(lib, lambda w: logistic_loss(lib.xp, w, x, y), start, draws, 0.005)

    return sample, normal(10), (normal(30, 10, seed=1), 2 + np.abs(normal(30, seed=2))), *labelled(500, 10)


@program
def kalman_filter(lib: Library) -> tuple[Any, ...]:
    xp = lib.xp

    def run(motion: Any, sensor: Any, readings: Any) -> Any:
        def step(state: Any, reading: Any) -> tuple[Any, Any]:
            mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * xp.eye(4)
            gain = xp.linalg.solve(sensor @ covariance @ sensor.T + xp.eye(2), sensor @ covariance).T
            mean = mean + gain @ (reading - sensor @ mean)
            return (mean, covariance - gain @ sensor @ covariance), mean

        return lib.scan(step, (xp.zeros(4), xp.eye(4)), readings)[1]

    return run, np.float32(np.eye(4) + 0.1 * np.eye(4, k=2)), np.eye(2, 4, dtype=np.float32), normal(1000, 2)


@program
def heat_equation(lib: Library) -> tuple[Any, ...]:
    def step(u: Any) -> Any:
        inner = u[1:-1, 1:-1] + 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        return lib.written(u, np.s_[1:-1, 1:-1], inner)

    return lambda u: repeated(lib, step, u, 100), normal(256, 256)


@program
def game_of_life(lib: Library) -> tuple[Any, ...]:
    xp = lib.xp

    def step(cells: Any) -> Any:
        near = sum(xp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        return ((near == 3) | ((near == 2) & (cells == 1))).astype(xp.int32)

    return lambda cells: repeated(lib, step, cells, 30), (normal(256, 256) > 0).astype(np.int32)


@program
def mandelbrot(lib: Library) -> tuple[Any, ...]:
    def escape(a: Any, b: Any) -> Any:
        def step(state: Any) -> Any:
            x, y, count = state
            return x * x - y * y + a, 2 * x * y + b, count + 1

        return lib.while_loop(lambda s: (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < 100), step, (a, b, a * 0))[2]

    grid = np.meshgrid(np.linspace(-2, 1, 384, dtype=np.float32), np.linspace(-1, 1, 256, dtype=np.float32))
    return lambda a, b: lib.vmap(lib.vmap(escape))(a, b).mean(), *grid  # a rounding changes the count of a few points


@program
def sinkhorn(lib: Library) -> tuple[Any, ...]:
    def potentials(x: Any, y: Any) -> Any:
        cost = squared_distances(lib.xp, x, y)

        def step(state: Any) -> Any:
            f = -0.5 * lib.logsumexp((state[1][None, :] - cost) / 0.5, axis=1)
            return f, -0.5 * lib.logsumexp((f[:, None] - cost) / 0.5, axis=0)

        return repeated(lib, step, (x[:, 0] * 0, y[:, 0] * 0), 20)

    return potentials, normal(400, 2), normal(400, 2, seed=1)


@program
def per_example_gradients(lib: Library) -> tuple[Any, ...]:
    def clipped(layers: Any, x: Any, y: Any) -> Any:
        gradient = lib.grad(lambda layers: lib.xp.sum((perceptron(lib.xp, layers, x) - y) ** 2))(layers)
        norm = lib.xp.sqrt(sum(lib.xp.sum(part**2) for layer in gradient for part in layer))
        return [part / lib.xp.maximum(norm, 1) for layer in gradient for part in layer]

    def mean(layers: Any, x: Any, y: Any) -> Any:
        return [part.mean(axis=0) for part in lib.vmap(clipped, in_axes=(None, 0, 0))(layers, x, y)]

    return mean, first_layers(64, 128, 128, 10), normal(128, 64), normal(128, 10)


@program
def pinn(lib: Library) -> tuple[Any, ...]:
    def loss(layers: Any, times: Any, places: Any) -> Any:
        def u(t: Any, x: Any) -> Any:
            return perceptron(lib.xp, layers, lib.xp.stack([t, x]))[0]

        def burgers(t: Any, x: Any) -> Any:
            slope = lib.grad(u, 1)
            return lib.grad(u, 0)(t, x) + u(t, x) * slope(t, x) - 0.01 * lib.grad(slope, 1)(t, x)

        return lib.xp.mean(lib.vmap(burgers)(times, places) ** 2)

    return lib.grad(loss), first_layers(2, 32, 32, 32, 1), normal(2000), normal(2000, seed=1)


@program
def hmm_forward(lib: Library) -> tuple[Any, ...]:
    def likelihood(transitions: Any, emissions: Any, seen: Any) -> Any:
        def step(belief: Any, symbol: Any) -> tuple[Any, None]:
            return lib.logsumexp(belief[:, None] + transitions, axis=0) + emissions[symbol], None

        return lib.logsumexp(lib.scan(step, emissions[0], seen)[0], axis=0)

    seen = np.random.default_rng(0).integers(0, 50, 2000, np.int32)
    return likelihood, normal(8, 8) - 2.5, normal(50, 8, seed=1), seen


@program
def conjugate_gradient(lib: Library) -> tuple[Any, ...]:
    def solve(matrix: Any, b: Any) -> Any:
        def step(state: Any) -> Any:
            x, residual, direction, count = state
            image, squared = matrix @ direction, residual @ residual
            length = squared / (direction @ image)
            residual = residual - length * image
            return x + length * direction, residual, residual + residual @ residual / squared * direction, count + 1

        return lib.while_loop(lambda s: (s[1] @ s[1] > 1e-12) & (s[3] < 40), step, (0 * b, b, b, 0))[0]

    root = normal(500, 500, scale=500**-0.5)
    return solve, root @ root.T + np.eye(500, dtype=np.float32) / 10, normal(500)


@program
def option_greeks(lib: Library) -> tuple[Any, ...]:
    def price(market: Any, noise: Any) -> Any:
        def step(spot: Any, draw: Any) -> tuple[Any, Any]:
            spot = spot * lib.xp.exp((market[1] - market[2] ** 2 / 2) / 100 + market[2] * draw / 10)
            return spot, spot

        paths = lib.scan(step, market[0] * lib.xp.ones(noise.shape[1]), noise)[1]
        return lib.xp.mean(lib.xp.maximum(paths.mean(axis=0) - 100, 0))

    return lib.grad(price), floats(100, 0.05, 0.2), normal(100, 10000)


@program
def table_filling(lib: Library) -> tuple[Any, ...]:
    def loss(x: Any) -> Any:
        def step(table: Any, i: Any) -> tuple[Any, None]:
            return lib.written(table, i, lib.xp.tanh(x[i] + table[i // 2] / 2)), None

        return lib.scan(step, x * 0, lib.xp.arange(x.shape[0]))[0].sum()

    return lib.grad(loss), normal(20000)


@program
def rnn_gradient(lib: Library) -> tuple[Any, ...]:
    def loss(weights: Any, inputs: Any) -> Any:
        def step(hidden: Any, x: Any) -> tuple[Any, Any]:
            hidden = lib.xp.tanh(weights[0] @ hidden + weights[1] @ x)
            return hidden, hidden

        return lib.xp.mean(lib.scan(step, lib.xp.zeros(64), inputs)[1] ** 2)

    return lib.grad(loss), (normal(64, 64, scale=0.1), normal(64, 16, scale=0.1)), normal(500, 16)


@program
def value_iteration(lib: Library) -> tuple[Any, ...]:
    def values(transitions: Any, rewards: Any) -> Any:
        return repeated(lib, lambda value: (rewards + 0.9 * transitions @ value).max(axis=1), rewards[:, 0], 100)

    return values, np.abs(normal(200, 4, 200)) / 200, normal(200, 4)


@program
def rotations(lib: Library) -> tuple[Any, ...]:
    compose = lib.vmap(lambda first, second, point: (first @ second @ point, first.T @ point))
    return compose, normal(50000, 3, 3), normal(50000, 3, 3, seed=1), normal(50000, 3)
