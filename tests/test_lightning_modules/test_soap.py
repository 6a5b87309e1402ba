import copy

import pytest
import torch

from lightning_modules.nn.soap import Soap


def descend(weights, optimiser, inputs, targets, steps, rate=0.05):
    for step in steps:
        optimiser.param_groups[0]["lr"] = rate * (1 - step / 300)
        optimiser.zero_grad()
        loss = (inputs @ weights - targets).square().mean(dim=(1, 2))
        loss.sum().backward()
        optimiser.step()
    return loss.detach()


def regression(members=2):
    """Its inputs are 30 times longer in some directions than in others, and those are not the axes."""
    torch.manual_seed(0)
    inputs = torch.randn(200, 8) * torch.logspace(0, -1.5, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    return inputs, inputs @ torch.randn(members, 8, 4)


def optimised(members=2, **group):
    weights = torch.zeros(members, 8, 4, requires_grad=True)
    return weights, Soap([{"params": [weights], "weight_decay": 0.0} | group], fused=True)


def test_it_solves_an_ill_conditioned_regression_sooner_than_adam():
    soap, adam = (
        descend(*optimised(soap=soap, betas=(0.9, 0.95)), *regression(), range(300)) for soap in (True, False)
    )
    assert (soap < adam / 100).all()


def test_other_groups_take_adamw_steps():
    weights, optimiser = optimised(weight_decay=0.1)
    theirs = weights.detach().clone().requires_grad_()
    descend(weights, optimiser, *regression(), range(20))
    descend(theirs, torch.optim.AdamW([theirs], weight_decay=0.1, fused=True), *regression(), range(20))
    assert torch.equal(weights, theirs)


def test_weights_decay():
    weights = torch.ones(1, 2, 2, requires_grad=True)
    weights.grad = torch.zeros_like(weights)
    Soap([{"params": [weights], "soap": True}], lr=0.1, weight_decay=0.5).step()
    assert weights.flatten().tolist() == pytest.approx([0.95] * 4)


def test_it_goes_on_from_its_state_to_the_bit():
    (unbroken, first), (resumed, second) = optimised(soap=True), optimised(soap=True)
    descend(unbroken, first, *regression(), range(15))
    resumed.data.copy_(unbroken)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for pair in ((unbroken, first), (resumed, second)):
        descend(*pair, *regression(), range(15, 45))
    assert torch.equal(unbroken, resumed)


def test_a_single_matrix_is_rotated_as_a_stack_of_one_if_its_group_asks():
    def fitted(shape, **group):
        weights = torch.zeros(shape, requires_grad=True)
        descend(weights, Soap([{"params": [weights]} | group], fused=True), *regression(1), range(30))
        return weights.view(8, 4)

    assert torch.allclose(fitted((8, 4), soap=True, rotated_axes=2), fitted((1, 8, 4), soap=True), atol=1e-4)
    assert torch.equal(fitted((8, 4), soap=True), fitted((8, 4)))
