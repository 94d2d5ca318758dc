"""A model's calls at every batch size and token count, from running it at a few.

Each size has its own plans, but running a model takes far longer than planning its calls. Extents
and strides are polynomials in the two counts, of degree two at most, between the counts at which
the model changes course, as at one token or at the edge of a sliding window.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from wootz._warm.calls import Call

Trace = Callable[[int, int], Sequence[Call]]  # From the batch size and the token count.
Rows = tuple[tuple[int, ...], ...]
Sample = tuple[Hashable, Rows]  # What must stay the same, and what may vary as a polynomial.


class _Piece(NamedTuple):
    counts: range
    fixed: Any
    differences: Rows  # Three for each row: its first value, and its first and second difference.

    def at(self, count: int) -> Sample:
        step = count - self.counts.start
        pairs = step * (step - 1) // 2
        triples = zip(*(self.differences[order::3] for order in range(3)), strict=True)
        return self.fixed, tuple(
            tuple([a + b * step + c * pairs for a, b, c in zip(*triple, strict=True)])
            for triple in triples
        )


def _through(counts: range, samples: Sequence[Sample]) -> _Piece:
    """The parabolas through the samples of the first three counts."""
    differences: list[tuple[int, ...]] = []
    for rows in zip(*(rows for _, rows in samples), strict=True):
        columns = list(zip(*rows, strict=True))
        differences += [
            rows[0],
            tuple(b - a for a, b, _ in columns),
            tuple(c - 2 * b + a for a, b, c in columns),
        ]
    return _Piece(counts, samples[0][0], tuple(differences))


def _first_piece(sample: Callable[[int], Sample], counts: range) -> _Piece:
    first = sample(counts[0])
    if len(counts) > 3 and all(sample(count)[0] == first[0] for count in counts[1:3]):
        piece = _through(counts, [sample(count) for count in counts[:3]])

        def departs(count: int) -> bool:
            return piece.at(count) != sample(count)

        if not departs(counts[3]):
            if not departs(counts[-1]):
                return piece
            return piece._replace(counts=counts[: bisect_left(counts, True, 4, key=departs)])
    return _through(counts[:1], [first] * 3)


def _pieces(sample: Callable[[int], Sample], limit: int) -> Iterator[_Piece]:
    sample = cache(sample)
    start = 1
    while start <= limit:
        piece = _first_piece(sample, range(start, limit + 1))
        yield piece
        start = piece.counts.stop


def calls_at_every_size(trace: Trace, max_batch: int, max_tokens: int) -> Iterator[list[Call]]:
    """What `trace` would give for each batch size and, within it, each token count."""

    def along_tokens(batch: int) -> Sample:
        def sample(tokens: int) -> Sample:
            calls = trace(batch, tokens)
            return tuple(call[:2] for call in calls), tuple(call.sizes for call in calls)

        pieces = list(_pieces(sample, max_tokens))
        rows = tuple(row for piece in pieces for row in piece.differences)
        return tuple(piece[:2] for piece in pieces), rows

    for batches in _pieces(along_tokens, max_batch):
        for batch in batches.counts:
            rows = batches.at(batch)[1]
            for counts, calls in batches.fixed:
                piece, rows = _Piece(counts, calls, rows[: 3 * len(calls)]), rows[3 * len(calls) :]
                for tokens in counts:
                    sized = zip(calls, piece.at(tokens)[1], strict=True)
                    yield [Call(name, arguments, sizes) for (name, arguments), sizes in sized]
