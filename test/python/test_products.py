"""What the `cuda` target computes in kernels, in place of a library: on the CPU, and on CUDA."""

import pytest
import torch
import torch.nn.functional as F

import npu_mlir

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
pytestmark = pytest.mark.parametrize("device", DEVICES)


def check(function, *arguments, tolerance=1e-5, left=0):
    """Against eager in f64. Calls repeat, so that on CUDA the last is replayed."""
    torch.compiler.reset()
    wide = [x.double() if x.is_floating_point() else x for x in arguments]
    options = {"target": "cuda", "replay": True}
    ours = torch.compile(function, backend="npu_mlir", options=options, fullgraph=True)
    with torch.no_grad():
        expected = function(*wide)
        for _ in range(5):
            got = ours(*arguments)
            torch.testing.assert_close(got.double(), expected, rtol=tolerance, atol=tolerance)
        eager = function(*arguments)
        assert (got.stride(), got.dtype) == (eager.stride(), eager.dtype)
        if left == 0:
            assert not npu_mlir.explain(function, *arguments, target="cuda").left


def weights(*shape, device, dtype=torch.float32):
    return torch.nn.Parameter((torch.randn(shape, device=device) / shape[-1] ** 0.5).to(dtype))


@pytest.mark.parametrize(("inner", "outer"), [(1, 5), (67, 1), (896, 130), (4099, 24)])
@pytest.mark.parametrize("transposed", [False, True])
def test_one_row(device, inner, outer, transposed):
    w = weights(*((outer, inner) if transposed else (inner, outer)), device=device)
    product = lambda x, w, b: torch.addmm(b, x, w.t() if transposed else w).tanh()
    x, b = torch.randn(1, inner, device=device) / 8, weights(outer, device=device)
    check(product, x, w, b)


def test_halves_are_summed_in_f32(device):
    x = torch.ones(1, 4096, dtype=torch.bfloat16, device=device)
    check(F.linear, x, x.expand(3, -1).clone(), tolerance=0)


@pytest.mark.parametrize("shared_heads", [6, 2])
@pytest.mark.parametrize("keys", [1, 77, 512])
def test_one_query(device, shared_heads, keys):
    def attend(query, key, value, mask):
        key, value = (x.repeat_interleave(6 // shared_heads, 1) for x in (key, value))
        return F.scaled_dot_product_attention(query, key, value, mask).contiguous()

    query = torch.randn(2, 6, 1, 64, device=device)
    key, value = torch.randn(2, 2, shared_heads, keys, 64, device=device)
    mask = torch.rand(2, 1, 1, keys, device=device) < 0.7
    mask[1] = False
    check(attend, query, key.clone(), value.clone(), mask)


def test_a_key_is_stored_in_place(device):
    def store(cache, key, count):
        position = torch.arange(1, device=device) + count
        count.add_(1)
        low, high = key.chunk(2, -1)
        return cache.index_copy_(2, position, torch.cat([-high, low], -1) * 2).sum(2)

    torch.compiler.reset()
    ours = torch.compile(store, backend="npu_mlir", options={"target": "cuda", "replay": True})
    caches = [torch.zeros(1, 2, 8, 64, device=device) for _ in range(2)]
    counts = [torch.tensor(0, device=device) for _ in range(2)]
    for _ in range(8):
        key = torch.randint(9, (1, 2, 1, 64), device=device).float()
        assert torch.equal(ours(caches[0], key, counts[0]), store(caches[1], key, counts[1]))
    assert torch.equal(*caches) and torch.equal(*counts)
    if device == "cpu":  # On CUDA the error would end the process's use of the device.
        with pytest.raises((IndexError, RuntimeError), match="out of (range|bounds)"):
            ours(caches[0], key, counts[0])


def test_unaligned_halves(device):
    x, w = (weights(rows, 515, device=device, dtype=torch.bfloat16) for rows in (513, 517))
    check(lambda x, w: (x @ w.t()).t() @ x, x, w, tolerance=2e-3, left=2)
