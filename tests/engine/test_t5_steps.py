"""A native kernel that fails its trial is passed over in silence, so only a test shows that it is in use."""

import platform

import pytest
import torch

from qe_ray.engine import t5_steps

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="the native kernels need torch's GNU OpenMP")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_native_steps_are_chosen(native, device, dtype):
    device = torch.device(device)
    assert t5_steps.fastest_gate(device, dtype, 2816) is not t5_steps.gate
    assert t5_steps.fastest_rms_norm(device, dtype, dtype, 1024, 1e-6) is not t5_steps.add_and_rms_norm


def test_native_gate_takes_huge_values(device):
    gates = torch.tensor([0, 1e-20, 0.5, 3, 9, 100, 6e4, 1e15])
    rows = torch.cat([gates, -gates, torch.full([16], 2.0)])[None].to(device)
    torch.testing.assert_close(t5_steps.fastest_gate(rows.device, torch.float32, 16)(rows), t5_steps.gate(rows))
