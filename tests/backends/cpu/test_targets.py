import llvmlite.binding as llvm
import pytest
from numpy._core._multiarray_umath import __cpu_features__

import secant as sc
from secant.backends.cpu.kernels.instructions import DOTS, PAIRS_OF_SHORTS, dot_for
from secant.backends.llvm import targets


@pytest.mark.parametrize("reported", [{}, {"neon": True, "crc": True, "lse": True}])
@pytest.mark.parametrize("has_it", [False, True])
def test_arm_uses_its_dot_product_although_llvm_does_not_report_it(monkeypatch, reported, has_it):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(reported))
    assert "ASIMDDP" in __cpu_features__
    monkeypatch.setitem(__cpu_features__, "ASIMDDP", has_it)
    host = targets.runnable_targets.__wrapped__()["host"]
    assert host.name == "neon" and (dot_for(host, sc.int8) is not None) == has_it


@pytest.mark.skipif(targets.host_architecture() != "x86_64", reason="LLVM names only its own host's features")
def test_llvm_reports_every_x86_feature_that_is_asked_about():
    sets = [target for target in targets.INSTRUCTION_SETS if target.architecture == "x86_64"]
    asked = {name[1:] for target in sets for name in target.features.split(",")}
    asked |= {dot.feature for dot in DOTS} | {feature for feature, _ in PAIRS_OF_SHORTS.values()}
    assert asked - set(llvm.get_host_cpu_features()) == {"dotprod"}
