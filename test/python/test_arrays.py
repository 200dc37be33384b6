"""npu-run reads and writes the files that NumPy and safetensors do."""

import io
import subprocess
import zipfile

import numpy
import pytest
import safetensors.torch
import torch
from processes import TOOLS

TYPES = {
    "bool": "i1",
    "int8": "i8",
    "uint16": "ui16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
}
X = numpy.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(types, *options):
    """Runs a function that returns its arguments, and gives what it printed as errors."""
    names = [f"%a{i}" for i in range(len(types))]
    parameters = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
    kinds = ", ".join(types)
    source = f"func.func @f({parameters}) -> ({kinds}) {{ return {', '.join(names)} : {kinds} }}"
    done = subprocess.run([TOOLS / "npu-run", *options], input=source.encode(), capture_output=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr.decode(errors="replace")


def npy(array, **options):
    file = io.BytesIO()
    numpy.lib.format.write_array(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        npy(X),
        npy(numpy.asfortranarray(X)),
        npy(X.astype(">f4")),
        npy(X, version=(2, 0)),
        npy(X, version=(3, 0)),
    ],
    ids=["plain", "fortran", "big-endian", "version 2", "version 3"],
)
def test_each_form_of_npy(contents, tmp_path):
    (tmp_path / "x.NPY").write_bytes(contents)
    assert not echo(["tensor<2x?x4xf32>"], "--input", "x.NPY", "-o", "y.npy")
    numpy.testing.assert_array_equal(numpy.load("y.npy"), X, strict=True)


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_npz_of_every_type_beside_a_literal(save):
    arrays = [X.astype(dtype) for dtype in TYPES] + [numpy.array(7), X[:0], X.repeat(5000)]
    save("x.npz", **{f"name{9 - i}x": each for i, each in enumerate(arrays)})
    types = [f"tensor<2x3x4x{element}>" for element in TYPES.values()]
    types += ["index", "tensor<?x3x4xf32>", "tensor<?xf32>", "f64"]
    assert not echo(types, "--input", "x.npz", "--input", "0.5 : f64", "-o", "y.npz")
    for got, want in zip(numpy.load("y.npz").values(), [*arrays, numpy.array(0.5)], strict=True):
        numpy.testing.assert_array_equal(got, want, strict=True)


def test_a_zip64_directory(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    numpy.savez("x.npz", X, X + 1)
    assert not echo(["tensor<2x3x4xf32>"] * 2, "--input", "x.npz", "-o", "y.npz")
    numpy.testing.assert_array_equal(numpy.load("y.npz")["arr_1"], X + 1)


def test_safetensors_are_taken_by_number():
    dtypes = [torch.bool, torch.bfloat16, torch.float64] * 4
    tensors = [(torch.arange(3) * i).to(dtype) for i, dtype in enumerate(dtypes)]
    safetensors.torch.save_file(
        {str(i): t for i, t in enumerate(tensors)}, "x.safetensors", {"a": "b"}
    )
    types = ["tensor<3xi1>", "tensor<3xbf16>", "tensor<3xf64>"] * 4
    assert not echo(types, "--input", "x.safetensors", "-o", "y.safetensors")
    assert not echo(types, "--input", "y.safetensors", "-o", "z.npz")
    assert not echo(types, "--input", "z.npz", "-o", "z.safetensors")
    got = safetensors.torch.load_file("z.safetensors")
    torch.testing.assert_close([got[f"arr_{i}"] for i in range(12)], tensors, rtol=0, atol=0)


def zipped(save):
    file = io.BytesIO()
    save(file, X)
    return file.getvalue()


def flipped(contents, at):
    return contents[:at] + bytes([contents[at] ^ 0x55]) + contents[at + 1 :]


def safe(**tensors):
    return safetensors.torch.save({name: torch.tensor(each) for name, each in tensors.items()})


BAD_FILES = [
    ("x.npy", b"", "is not a .npy file"),
    ("x.npy", npy(X)[:40], "ends inside its header"),
    ("x.npy", npy(X)[:-1], "needs 96 bytes, but it has 95"),
    ("x.npy", npy(X) + b"\0", "needs 96 bytes, but it has 97"),
    ("x.npy", npy(X).replace(b"(2, 3", b"(-2,3"), "has no shape"),
    ("x.npy", npy(X).replace(b"4), }" + b" " * 18, b"9" * 19 + b"), }"), "too large"),
    ("x.npy", npy(X).replace(b"False", b"Maybe"), "has no order"),
    ("x.npy", npy(X.astype("complex64")), "has the dtype '<c8'"),
    ("x.npy", npy(numpy.array([None])), "has the dtype '|O'"),
    ("x.npy", npy(numpy.zeros([1] * 17)), "more than 16 dimensions"),
    ("x.npy", npy(X.astype("float64")), "holds 2x3x4xf64, but argument 0 is 2x?x4xf32"),
    ("x.npy", npy(X.T), "holds 4x3x2xf32"),
    ("x.npz", npy(X), "is not a .npz file"),
    ("x.npz", b"", "is not a .npz file"),
    ("x.npz", zipped(numpy.savez)[:-30], "cut short"),
    ("x.npz", flipped(zipped(numpy.savez), 230), "'arr_0.npy' in 'x.npz' is damaged"),
    ("x.npz", flipped(zipped(numpy.savez_compressed), 100), "checksum"),
    ("x.safetensors", npy(X), "is not a safetensors file"),
    ("x.safetensors", safe(x=X)[:-1], "outside the file"),
    ("x.safetensors", safe(x=X) + b"\0", "unused"),
    ("x.safetensors", safe(x=X).replace(b"{", b"[", 1), "not JSON"),
    ("x.safetensors", safe(x=X).replace(b"shape", b"sheep"), "shape"),
    ("x.safetensors", safe(x=X).replace(b"F32", b"C64"), "has the dtype C64"),
    ("x.safetensors", safe(ids=X, mask=X), "name them 0, 1, 2"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), BAD_FILES, ids=[c for *_, c in BAD_FILES])
def test_a_bad_file_is_named_with_the_cause(name, contents, cause, tmp_path):
    (tmp_path / name).write_bytes(contents)
    message = echo(["tensor<2x?x4xf32>"], "--input", name, "-o", "y.npy")
    assert cause in message and f"'{name}'" in message
    assert not (tmp_path / "y.npy").exists()


def test_several_outputs_do_not_fit_a_npy_file():
    assert "write a .npz" in echo(["i1", "i1"], "--seed", "1", "-o", "y.npy")
