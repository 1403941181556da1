"""secant doctor."""

import json

import numpy as np
import pytest

import secant as sc
from secant.backends.reference.backend import ReferenceBackend
from secant.cli import main
from secant.primitives.elementwise import sin


def doctor(capsys, *options):
    with pytest.raises(SystemExit) as ended:
        main(["doctor", *options])
    return ended.value.code, "".join(capsys.readouterr())


def test_the_cpu_passes_and_the_machine_is_described(capsys, settings):
    settings(num_threads=3)
    status, text = doctor(capsys, "--device", "cpu", "--json")
    report = json.loads(text)
    assert status == 0 and report["threads"] == 3 and report["versions"]["numpy"] == np.__version__
    assert [(device["name"], device["passed"]) for device in report["devices"]] == [("cpu", True)]


class Faulty(ReferenceBackend):
    def execute(self, primitive, *others):
        if primitive.name == "conv":
            raise RuntimeError("the driver is lost")
        return super().execute(sin if primitive.name == "tanh" else primitive, *others)


def test_a_wrong_number_and_a_drivers_error_are_both_shown(capsys):
    with sc.extend.backend("faulty", Faulty):
        status, text = doctor(capsys, "--device", "faulty")
    failed = [line.split()[0] for line in text.splitlines() if "FAILED" in line]
    assert status == 1 and failed == ["elementwise", "convolution", "gradient"] and "the driver is lost" in text


def test_an_unknown_device_is_named(capsys):
    status, text = doctor(capsys, "--device", "abacus")
    assert status == 1 and "'abacus'" in text
