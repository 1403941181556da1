"""Which GPU a name stands for."""

import pickle
import textwrap

import pytest

import secant as sc
from secant.backends import choosing
from secant.backends.cuda import gpus
from tests.distributed.test_ranks import mpiexec
from tests.systems import needs_fork


def test_each_gpu_has_one_name(stand_in):
    assert [(device.name, device.description) for device in sc.devices()][-2:] == [
        ("cuda", "Simulated sm_90, compute capability 9.0"),
        ("cuda:1", "Simulated sm_80, compute capability 8.0"),
    ]
    tensors = [sc.ones(2, device=name) for name in ("cuda", "cuda:0", "gpu")]
    assert (sum(tensors).device, sum(tensors).tolist()) == ("cuda", [3, 3])
    assert sc.nn.Linear(2, 2, device="gpu")(tensors[0]).device == "cuda"
    assert pickle.loads(pickle.dumps(sc.ones(2, device="cuda:1"))).device == "cuda:1"
    with pytest.raises(sc.DeviceError, match='no device "cuda:2": "cuda:0" is Simulated sm_90; "cuda:1" is'):
        sc.ones(2, device="cuda:2")
    with pytest.raises(sc.DeviceError, match="there is no device 'cuda:-1'"):
        sc.ones(2, device="cuda:-1")


def test_without_nvidias_the_best_device_is_another_gpu_or_the_cpu(monkeypatch):
    monkeypatch.setattr(gpus, "usable_gpus", list)
    adapter = next(device for device in sc.devices() if device.name == "webgpu")
    assert choosing.best_device.__wrapped__() == ("cpu" if adapter.is_software else "webgpu")


@needs_fork
def test_each_rank_takes_its_own_gpu_and_a_forked_child_none(stand_in, tmp_path, pytestconfig, monkeypatch):
    script = """
        import os, sys, secant as sc

        x = sc.ones(3, device="cuda") * 2
        said = [x.__dlpack_device__(), sc.distributed.sum(x).tolist()]
        if not (child := os.fork()):
            try:
                x * 3
            except sc.DeviceError as error:
                os._exit(7 if "forked" in str(error) and '"spawn"' in str(error) else 1)
            os._exit(0)
        said += [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (x * 3).tolist()]
        sys.stdout.write(f"{said}\\n")
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    monkeypatch.chdir(pytestconfig.rootpath)
    process = mpiexec("-m", "tests.simulator", tmp_path / "script.py")
    expected = [str([(2, rank), [4.0] * 3, 7, [6.0] * 3]) for rank in range(2)]
    assert sorted(process.stdout.splitlines()) == expected, process.stderr
