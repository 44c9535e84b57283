"""A Transformer's dimensions, and the parameters, FLOPs and cache that follow from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, kw_only=True)
class Experts:
    """A mixture of experts, which takes the place of the MLP in some layers."""

    count: int
    active: int
    width: int
    layers: int
    shared_width: int = 0
    latent_width: int | None = None
    """What routed experts read and write, where a token is projected down for them."""


@dataclass(frozen=True, kw_only=True)
class Latent:
    """Multi-head latent attention, which caches one compressed vector for all heads."""

    query_rank: int | None
    kv_rank: int
    rope_dim: int
    value_dim: int


@dataclass(frozen=True, kw_only=True)
class Attention:
    """Layers that attend alike. Every figure is one layer's."""

    layers: int
    parameters: int
    kv_heads: int
    """Into how many parts a sequence's cache or state can be split."""
    score_width: int
    """Multiplications for one query and one key: heads times the sizes of a key and a value."""
    cached: float
    """Values that a token adds to the KV cache: none if the layer reads another's, or is linear."""
    window: int | None = None
    """How many tokens a sliding window or a chunk holds."""
    chunked: bool = False
    state: int = 0
    """Values that a linear-attention layer keeps for a sequence of any length."""

    def span(self, length: int) -> int:
        """The most tokens that one token sees."""
        return min(length, self.window or length)

    def mean_span(self, length: int) -> float:
        """The tokens that one token sees on average, under a causal mask."""
        span = self.span(length)
        return span / 2 if self.chunked else span - span**2 / (2 * length)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A Transformer's dimensions. Norms and biases, about a thousandth of it, are left out."""

    name: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int = 128
    mlp_width: int
    vocabulary: int
    gated: bool = True
    tied: bool = False
    learned_positions: int = 0
    experts: Experts | None = None
    latent: Latent | None = None
    mixed_attention: tuple[Attention, ...] = ()
    """Where the layers are not all the ordinary attention that the fields above describe."""
    tower_parameters: int = 0
    """Vision and audio encoders with their projectors, which text does not pass through."""
    layer_embedding: int = 0
    """Values that each layer looks up for a token, besides the model's one embedding."""
    other_parameters: int = 0
    """Matrices in the layers that are neither attention nor the MLP described above."""
    stated_parameters: int | None = None
    """Where only a count was given, and the dimensions are a guess."""
    notes: tuple[str, ...] = ()

    @property
    def parameters(self) -> int:
        if self.stated_parameters:
            return self.stated_parameters
        embeddings = self.vocabulary * (1 if self.tied else 2) + self.learned_positions
        body = self._body_parameters(self.experts.count if self.experts else 0)
        tables = self.width * embeddings + self.layers * self.vocabulary * self.layer_embedding
        return body + tables + self.tower_parameters

    @property
    def active_parameters(self) -> int:
        """Those that a token of text is multiplied by: its experts and the output head, not the
        embedding, which is looked up. A forward pass takes twice as many FLOPs, plus attention's.
        """
        head = self.vocabulary * self.width
        if self.stated_parameters:
            return max(self.stated_parameters - head, self.stated_parameters // 2)
        return self._body_parameters(self.experts.active if self.experts else 0) + head

    @property
    def expert_parameters(self) -> int:
        """Those of all routed experts, which expert parallelism spreads."""
        count = self.experts.count if self.experts else 0
        return self._body_parameters(count) - self._body_parameters(0)

    @property
    def attention(self) -> tuple[Attention, ...]:
        """Each kind of attention layer, with how many there are."""
        return self.mixed_attention or (self.plain_attention(self.layers),)

    def plain_attention(self, layers: int, window: int | None = None) -> Attention:
        """So many layers with this model's heads."""
        latent = self.latent
        value_dim = latent.value_dim if latent else self.head_dim
        return Attention(
            layers=layers,
            parameters=sum(rows * columns for rows, columns in self._attention_matrices),
            kv_heads=self.cached_heads,
            score_width=self.heads * (self.head_dim + value_dim),
            cached=latent.kv_rank + latent.rope_dim if latent else 2 * self.kv_heads * value_dim,
            window=window,
        )

    def attention_flops(self, length: int, *, decoding: bool = False) -> float:
        """Forward FLOPs of attention for one token: the mean over a causal sequence of this
        length or, when decoding, those of its last token.
        """
        span = Attention.span if decoding else Attention.mean_span
        return sum(
            kind.layers * (2 * kind.score_width * span(kind, length) + 6 * kind.state)
            for kind in self.attention
        )

    def cache_bytes(self, length: int, value_bytes: float) -> float:
        """One sequence's KV cache, with the state of linear layers, which is kept in fp32."""
        return sum(
            kind.layers * (kind.cached * kind.span(length) * value_bytes + 4 * kind.state)
            for kind in self.attention
        )

    @cached_property
    def layer_parameters(self) -> int:
        """Those of one layer that a token passes through."""
        return sum(rows * columns for rows, columns in self._layer_matrices)

    def adapter_parameters(self, rank: int) -> int:
        """LoRA's, on attention and on an MLP as wide as a token sees."""
        return self.layers * rank * sum(rows + columns for rows, columns in self._layer_matrices)

    @property
    def cached_heads(self) -> int:
        """Into how many parts one sequence's cache can be split."""
        return 1 if self.latent else self.kv_heads

    @property
    def activations_per_layer(self) -> int:
        """Values that one token leaves in one layer for the backward pass, with flash attention.

        They are the inputs and outputs of two norms; queries, keys, values and the attention's
        output; and the MLP's inner values.
        """
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return 4 * self.width + attention + self._mlp_matrices * self._active_width

    def _body_parameters(self, experts: int) -> int:
        """Those of the layers, with so many of each layer's experts."""
        total = self.other_parameters + sum(k.layers * k.parameters for k in self.attention)
        dense = self._mlp_matrices * self.width * self.mlp_width
        if (moe := self.experts) is None:
            return total + self.layers * dense
        routed = experts * moe.width * (moe.latent_width or self.width)
        sparse = self._mlp_matrices * (routed + moe.shared_width * self.width)
        sparse += self.width * (moe.count + 2 * (moe.latent_width or 0))
        return total + moe.layers * sparse + (self.layers - moe.layers) * dense

    @property
    def _mlp_matrices(self) -> int:
        return 3 if self.gated else 2

    @property
    def _active_width(self) -> int:
        moe = self.experts
        return moe.active * moe.width + moe.shared_width if moe else self.mlp_width

    @property
    def _layer_matrices(self) -> list[tuple[int, int]]:
        return self._attention_matrices + [(self.width, self._active_width)] * self._mlp_matrices

    @property
    def _attention_matrices(self) -> list[tuple[int, int]]:
        queries = self.heads * self.head_dim
        if (latent := self.latent) is None:
            return [(self.width, queries), (self.width, self.kv_heads * self.head_dim)] * 2
        rank = latent.query_rank
        return [
            *([(self.width, rank), (rank, queries)] if rank else [(self.width, queries)]),
            (self.width, latent.kv_rank + latent.rope_dim),
            (latent.kv_rank, self.heads * (self.head_dim - latent.rope_dim + latent.value_dim)),
            (self.heads * latent.value_dim, self.width),
        ]
