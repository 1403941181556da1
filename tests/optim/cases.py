"""Optimizers and schedules, written once for secant and PyTorch, and a small problem to try them on."""

import numpy as np

import secant as sc

STEPS = 12
FIRST = {"matrix": np.linspace(-1, 2, 6).reshape(2, 3), "late": np.array([0.5, -0.25])}
LATE_FROM = 4  # the second weight has no gradient before this step

OPTIMIZERS = [
    *((name, {}) for name in ("SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "Adadelta")),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.25, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("SGD", {"lr": 0.1, "clip_norm": 1.5}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "clip_value": 0.5}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.5, "accumulate": 2, "clip_norm": 1.0}),
    ("Adamax", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.1, "eps": 0.01}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1}),
]
SCHEDULES = {
    "StepLR": {"step_size": 5, "gamma": 0.5},
    "MultiStepLR": {"milestones": [2, 7, 7]},
    "ExponentialLR": {"gamma": 0.9},
    "LinearLR": {},
    "PolynomialLR": {"total_iters": 8, "power": 2.0},
    "CosineAnnealingLR": {"T_max": STEPS, "eta_min": 0.01},
    "CosineAnnealingWarmRestarts": {"T_0": 1, "T_mult": 3, "eta_min": 0.01},
    "OneCycleLR": {"total_steps": STEPS},
    "ReduceLROnPlateau": {"factor": 0.5, "patience": 1, "threshold": 0.1, "cooldown": 1, "min_lr": 0.03},
}
METRICS = [5.0, 4.0, 3.9, 3.8, 4.5, 1.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0]
CASES = {f"{kind}-{i}": (kind, options, None) for i, (kind, options) in enumerate(OPTIMIZERS)}
CASES |= {name: ("SGD", {"lr": 0.1}, name) for name in SCHEDULES}


def gradients(weights, step):
    """They depend on the weights, so that an error grows."""
    names = list(weights)[: 1 + (step >= LATE_FROM)]
    return {name: np.sin(3 * weights[name] + step) + weights[name] / 2 for name in names}


def on_secant(name, dtype, device):
    """The weights after each step, in a row."""
    kind, options, schedule = CASES[name]
    weights = {key: sc.asarray(x.astype(dtype), device=device) for key, x in FIRST.items()}
    schedule = schedule and getattr(sc.optim, schedule)(**SCHEDULES[schedule])
    opt, rows = getattr(sc.optim, kind)(weights, **options, schedule=schedule), []
    for step in range(STEPS):
        opt.step(gradients({key: np.asarray(x) for key, x in weights.items()}, step))
        if hasattr(schedule, "step"):
            schedule.step(METRICS[step])
        rows.append(np.concatenate([np.ravel(x) for x in weights.values()]))
    return np.array(rows)
