import pytest
import torch

from fedreplay.learning.local import LocalTraining
from fedreplay.learning.optimizer import first_moments, optimizer_step
from tests.samples import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_adam_is_torchs_for_any_layout_and_type(name, kind, device):
    rng = torch.Generator().manual_seed(0)

    def drawn(*shape, dtype=torch.float32):
        return torch.randn(shape, generator=rng, dtype=dtype).to(device)

    ours = {
        "transposed": drawn(3, 5).T,
        "with gaps": drawn(4, 6)[:, ::2],
        "complex": drawn(7, dtype=torch.complex64),
        "double": drawn(dtype=torch.float64),
    }
    theirs = {key: tensor.clone() for key, tensor in ours.items()}
    training = LocalTraining(0, 1, 1, optimizer=name, weight_decay=0.1)
    moments = {key: first_moments(tensor, training) for key, tensor in ours.items()}
    optimizer = kind(theirs.values(), 0.1, weight_decay=0.1)
    for step in range(4):
        gradients = {
            key: drawn(*t.shape, dtype=t.dtype) for key, t in list(ours.items())[step % 2 :]
        }
        for key, tensor in theirs.items():
            tensor.grad = gradients.get(key)
        optimizer_step(ours, gradients, moments, 0.1, training)
        optimizer.step()
    torch.testing.assert_close(ours, theirs)
