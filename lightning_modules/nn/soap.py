"""AdamW in the eigenvectors of each layer's gradients, which fits a small network several times faster.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024. Libraries have it for one matrix at a
time, and our layers are stacks of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

REFRESH_EVERY = 20  # steps, after the first few
COVARIANCE_RATE = 0.03  # of the gradients' running covariances, which are updated at every other step
MAX_ROTATED = 512  # a longer side of a matrix is not rotated
MAX_SMALL = 10_000  # entries of a single matrix: on these, oneDNN takes longer to start than to multiply

State = dict[str, Any]


class Soap(torch.optim.AdamW):
    """Rotates the stacks of matrices in groups with a true `soap`. Other weights take plain AdamW steps.

    A group whose `rotated_axes` is 2 has its single matrices rotated instead, such as `nn.Linear`'s.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        rotated = [
            (group, weight, weight.detach().clone(), _stack(weight.grad))
            for group in self.param_groups
            if group.get("soap")
            for weight in group["params"]
            if weight.grad is not None and _is_rotated(weight, group)
        ]
        are_small = all(weight.ndim == 2 and weight.numel() <= MAX_SMALL for _, weight, _, _ in rotated)
        with torch.no_grad(), _onednn_unless(are_small):
            for _, weight, _, gradient in rotated:  # from 0, AdamW leaves its bare update in the weight
                weight.grad = _rotate(self.state[weight], gradient).view_as(weight)
                weight.zero_()
            super().step()
            for group, weight, before, gradient in rotated:
                state = self.state[weight]
                decay = 1 - group["lr"] * group["weight_decay"]
                torch.add(
                    _rotate_back(state, _stack(weight)).view_as(weight), before, alpha=decay, out=weight
                )
                _update_eigenvectors(state, gradient)
        return loss


def preconditioned(groups: list[State], weight_decay: float) -> list[State]:
    soap = {"soap": True, "betas": (0.9, 0.99), "eps": 1e-10, "weight_decay": weight_decay}
    return [group | soap for group in groups]


@contextmanager
def _onednn_unless(is_off: bool) -> Iterator[None]:
    onednn: Any = torch.backends.mkldnn
    before, onednn.enabled = onednn.enabled, onednn.enabled and not is_off
    try:
        yield
    finally:
        onednn.enabled = before


def _is_rotated(weight: Tensor, group: State) -> bool:
    return weight.ndim == group.get("rotated_axes", 3) and min(weight.shape[-2:]) > 1


def _stack(matrices: Tensor) -> Tensor:
    return matrices if matrices.ndim == 3 else matrices[None]


def _rotate(state: State, matrices: Tensor) -> Tensor:
    matrices = state["rows"].mT.bmm(matrices) if "rows" in state else matrices
    return matrices.bmm(state["columns"]) if "columns" in state else matrices


def _rotate_back(state: State, matrices: Tensor) -> Tensor:
    matrices = state["rows"].bmm(matrices) if "rows" in state else matrices
    return matrices.bmm(state["columns"].mT) if "columns" in state else matrices


def _update_eigenvectors(state: State, gradient: Tensor) -> None:
    """Track each side's covariance, and now and then update its eigenvectors by one power iteration."""
    count = state["count"] = state.get("count", 0) + 1
    if count > 10 and count % 2:
        return
    refreshes = count <= 10 or count % REFRESH_EVERY == 0
    means, squares = _stack(state["exp_avg"]), _stack(state["exp_avg_sq"])
    momentum = _rotate_back(state, means) if refreshes else None
    for side, matrices, variances in (("rows", gradient, squares), ("columns", gradient.mT, squares.mT)):
        members, size, _ = matrices.shape
        if size > MAX_ROTATED:
            continue
        if count == 1:
            state[f"{side}_covariance"] = matrices @ matrices.mT
            state[side] = torch.eye(size).to(gradient).repeat(members, 1, 1)
            variances.copy_(variances.mean(dim=1, keepdim=True).expand_as(variances))
        covariance = state[f"{side}_covariance"].lerp_(matrices.bmm(matrices.mT), COVARIANCE_RATE)
        if refreshes:
            # Scaled, since squares of small gradients underflow; and never singular, so the basis is stable.
            scale = covariance.diagonal(dim1=1, dim2=2).amax(dim=1).clamp(min=1e-30)[:, None, None]
            stretched = torch.baddbmm(state[side], covariance / scale, state[side], beta=1e-7)
            order = (stretched * state[side]).sum(dim=1).argsort(dim=1, descending=True, stable=True)
            state[side] = torch.linalg.qr(
                stretched.gather(2, order[:, None].expand_as(stretched))
            ).Q.contiguous()
            variances.copy_(variances.gather(1, order[:, :, None].expand_as(variances)))
    if momentum is not None:
        means.copy_(_rotate(state, momentum))
