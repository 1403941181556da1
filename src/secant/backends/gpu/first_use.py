"""The check on first use. Its verdicts are kept in the disk cache, for one kind of GPU, driver and source of secant."""

import json
import warnings
from collections.abc import Sequence

import numpy as np

from secant.backends.gpu.backend import GpuBackend
from secant.backends.gpu.driver import NoCompilerError
from secant.backends.gpu.families import Example, Family, with_families
from secant.backends.gpu.memory.residence import Stored
from secant.base import disk_cache, source_hash
from secant.base.contexts import set_to
from secant.base.dtypes import EXACT
from secant.base.errors import DeviceError
from secant.core.backend import backend_of
from secant.core.graph import Var
from secant.core.observing import is_timed
from secant.core.registry import overridden
from secant.core.value import Concrete, Value, from_host
from secant.interpreters.staging import stage

SECTION = "gpu_checks"


class Verdicts:
    """`identity` names the GPU and its driver."""

    def __init__(self, identity: str) -> None:
        source = source_hash.digest()
        self._key = source and disk_cache.digest(f"{identity} {source}".encode())
        self.passed: dict[str, bool] = json.loads((self._key and disk_cache.read(SECTION, self._key)) or b"{}")

    @property
    def failed(self) -> list[str]:
        return [name for name, has_passed in self.passed.items() if not has_passed]

    def record(self, family: Family, has_passed: bool) -> None:
        self.passed[family.name] = has_passed
        if self._key and not overridden:  # a user's kernel may have run in place of the family's
            disk_cache.write(SECTION, self._key, json.dumps(self.passed).encode())


def use_those_that_pass(backend: GpuBackend, families: Sequence[Family], verdicts: Verdicts) -> None:
    """Each family is checked with those before it in place. Nothing else may be using the back end yet."""
    driver, refusals = backend.device.driver, ""
    for family in families:
        before = driver.target
        driver.target = with_families(before, [family])
        if family.name not in verdicts.passed:
            try:
                with set_to(is_timed, False):
                    verdicts.record(family, all(_agrees(backend, example) for example in family.examples()))
            except NoCompilerError:
                raise
            except DeviceError as error:  # the driver refused a kernel, or one crashed
                verdicts.record(family, False)
                _require_survival(backend, family, error)
                refusals += f"\n{family.name}: {error}"
        if not verdicts.passed[family.name]:
            driver.target = before._replace(refused=before.refused + family.modules)
    if verdicts.failed:
        warnings.warn(
            f"secant does not use these kernels on {driver.name}, since they failed a check against the CPU: "
            f"{'; '.join(verdicts.failed)}. Results are right, but slower. To check again, delete "
            f"{SECTION} in sc.config.cache_dir.{refusals}",
            stacklevel=1,
        )


def _require_survival(backend: GpuBackend, family: Family, cause: DeviceError) -> None:
    try:
        backend.device.driver.check()
    except DeviceError:
        raise DeviceError(
            f"{backend.device.driver.name} failed while its kernels for {family.name} were checked. Start the program "
            "again: those kernels are then not used."
        ) from cause


def _agrees(backend: GpuBackend, example: Example) -> bool:
    def function(*operands: Value) -> Sequence[Value]:
        results = example.function(*operands)
        return [results] if isinstance(results, Value) else results

    residence, on_host = backend.residence, [from_host(np.array(array, order="C")) for array in example.arrays]
    graph = stage(function, [Var(x.type) for x in on_host])
    with backend.device.recording():  # small operands that are on the host would be left to the CPU
        on_device = [Concrete(x.type, Stored(residence.uploaded(x.buffer), x.type), residence.name) for x in on_host]
    found = residence.on_host(backend.compile(graph)(on_device, (), residence.name))
    expected = backend_of["cpu"].compile(graph)(on_host, (), None)
    return all(_is_near(x.buffer, y.buffer, example.tolerance) for x, y in zip(found, expected, strict=True))


def _is_near(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if expected.dtype in EXACT:
        return np.array_equal(found, expected)
    with np.errstate(invalid="ignore"):
        found, expected = found.astype(float), expected.astype(float)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(found, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
