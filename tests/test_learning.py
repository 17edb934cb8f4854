import copy

import pytest
import torch
from torch import nn

from intarsia.training.kernels import use_fast_kernels
from intarsia.training.optimisers import ITERATIONS, UPDATE_SIZE, Muon, orthogonalised


def gradients(module, features, precision=torch.float64):
    features = features.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
        output = module(features)
    (output * torch.linspace(-1, 2, output.numel()).view(output.shape)).sum().backward()
    return [part.to(features.dtype) for part in (output, features.grad, module[0].weight.grad)]


@pytest.mark.parametrize("size", [(1, 1), (5, 4), (17, 24), (30, 9)])
@pytest.mark.parametrize(
    ("kernel", "stride", "rate"), [(3, 2, 1), (5, 2, 1), (3, 1, 2), (5, 1, 2), (3, 1, 12), (5, 1, 1), (7, 1, 1)]
)
def test_fast_kernels_give_torchs_own_gradients(size, kernel, stride, rate):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 6, kernel, stride, rate * (kernel // 2), rate, groups=6, bias=False)
    plain = nn.Sequential(layer, nn.ReLU6(inplace=True)).double()
    use_fast_kernels(fast := copy.deepcopy(plain))
    assert all("forward" in vars(changed) for changed in fast)
    features = (8 * torch.randn(3, 6, *size)).double().contiguous(memory_format=torch.channels_last)
    expected = gradients(plain, features)
    torch.testing.assert_close(gradients(fast, features), expected)
    rounded = gradients(fast.float().requires_grad_(True), features.float(), torch.bfloat16)
    assert all(
        torch.cosine_similarity(a.flatten(), b.flatten(), 0) > 0.95 for a, b in zip(rounded, expected, strict=True)
    )


@pytest.mark.parametrize("shape", [(24, 96), (96, 24)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ orthogonalised((left * torch.logspace(0, 1, 24) @ right)[None])[0] @ right.T
    torch.testing.assert_close(result, result.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < result.diag().min() < result.diag().max() < 1.3


def test_muon_agrees_with_torchs_on_flattened_convolutions():
    torch.manual_seed(0)
    shapes = [(32, 16, 3, 3), (32, 16, 3, 3), (64, 16, 1, 1)]
    ours = [nn.Parameter(torch.randn(shape).contiguous(memory_format=torch.channels_last)) for shape in shapes]
    theirs = [nn.Parameter(weight.detach().flatten(1).clone()) for weight in ours]
    before, gain = [weight.detach().clone() for weight in theirs], UPDATE_SIZE / 0.2  # torch's updates have RMS 0.2
    optimisers = (
        Muon([{"params": ours, "weight_decay": 0.1}], 0.01, 0.9, torch.float32),
        torch.optim.Muon(theirs, 0.01 * gain, 0.1 / gain, 0.9, ns_steps=ITERATIONS, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    for one, other, start in zip(ours, theirs, before, strict=True):
        assert (one.flatten(1) - other).norm() < 0.03 * (other - start).norm()
