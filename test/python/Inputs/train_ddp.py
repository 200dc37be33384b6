"""Trains under DDP, compiled and in eager, and prints how many kernels this process built."""

import copy

import torch
from torch.nn.parallel import DistributedDataParallel

import npu_mlir


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, 32), torch.nn.Linear(32, 4)

    def forward(self, x):
        return self.second(torch.nn.functional.silu(self.first(x))).tanh()


torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
start = Model()
torch.manual_seed(torch.distributed.get_rank())
batches = torch.randn(5, 8, 16)


def train(wrap):
    model = DistributedDataParallel(copy.deepcopy(start))
    optimizer, forward = torch.optim.SGD(model.parameters(), lr=0.5), wrap(model)
    for batch in batches:
        optimizer.zero_grad()
        (forward(batch) - 0.5).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


trained = train(lambda model: torch.compile(model, backend="npu_mlir"))
torch.testing.assert_close(trained, train(lambda model: model))
assert not torch.allclose(trained[0], start.first.weight)
print("kernels={kernels_compiled}+{kernels_loaded};".format(**npu_mlir.statistics()), flush=True)
torch.distributed.destroy_process_group()
