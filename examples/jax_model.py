"""Writes a Flax transformer as StableHLO, with an input and JAX's own output, to a folder."""

import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        x += nn.MultiHeadDotProductAttention(num_heads=4)(nn.LayerNorm()(x), mask=mask)
        wide = nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))
        return x + nn.Dense(x.shape[-1])(wide)


class LanguageModel(nn.Module):
    vocabulary: int = 1000
    width: int = 128

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        positions = self.param("positions", nn.initializers.normal(), (tokens.shape[1], self.width))
        x = nn.Embed(self.vocabulary, self.width)(tokens) + positions
        for _ in range(2):
            x = Block()(x, nn.make_causal_mask(tokens))
        return nn.softmax(nn.Dense(self.vocabulary)(nn.RMSNorm()(x)))


def main(folder: Path) -> None:
    model = LanguageModel()
    tokens = numpy.random.default_rng(0).integers(model.vocabulary, size=(2, 24), dtype="int32")
    weights = model.init(jax.random.key(0), tokens)
    function = jax.jit(lambda tokens: model.apply(weights, tokens))
    (folder / "stablehlo.mlir").write_text(function.lower(tokens).as_text())
    numpy.save(folder / "tokens.npy", tokens)
    numpy.save(folder / "jax.npy", function(tokens))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
