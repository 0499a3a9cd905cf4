"""A sorted container that finds the next item of interest without looking at most others."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.steps import Steps

T = TypeVar("T")
M = TypeVar("M")

Place = Any  # what a line is sorted by: an int or a tuple, and unique in its line


class _Summary(Generic[M]):
    """A mark that covers several others. It is worked out when first needed."""

    __slots__ = ("loose", "mark")

    def __init__(self) -> None:
        self.mark: M | None = None
        self.loose = False  # it may cover more than it must, as something has been removed


class _Chunk(_Summary[M], Generic[T, M]):
    __slots__ = ("items", "marks", "places")

    def __init__(self, places: list[Place], items: list[T], marks: list[M]) -> None:
        self.mark, self.loose = None, False
        self.places, self.items, self.marks = places, items, marks


class Line(Generic[T, M]):
    """Items in order, each with a *mark* such as its duration.

    `combine` makes a mark that passes every test that any of some marks passes, such as their
    minimum. A search skips each chunk whose combined mark fails.
    """

    __slots__ = ("_chunk_size", "_chunks", "_combine", "_lasts", "_length", "_whole")

    def __init__(self, combine: Callable[[Sequence[M]], M], chunk_size: int = 64) -> None:
        self._combine, self._chunk_size = combine, chunk_size
        self._chunks: list[_Chunk[T, M]] = []
        self._lasts: list[Place] = []  # of each chunk
        self._whole: _Summary[M] = _Summary()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        for chunk in self._chunks:
            yield from chunk.items

    def add(self, place: Place, item: T, mark: M) -> None:
        """Put an item in."""
        self._length += 1
        if not self._chunks:
            self._chunks.append(_Chunk([place], [item], [mark]))
            self._lasts.append(place)
            self._whole.mark = None
            return
        number = min(bisect_left(self._lasts, place), len(self._chunks) - 1)
        chunk = self._chunks[number]
        at = bisect_left(chunk.places, place)
        chunk.places.insert(at, place)
        chunk.items.insert(at, item)
        chunk.marks.insert(at, mark)
        self._lasts[number] = chunk.places[-1]
        for summary in (chunk, self._whole):
            if summary.mark is not None:
                summary.mark = self._combine((summary.mark, mark))
        if len(chunk.places) > self._chunk_size:
            self._recut(number, 1, pieces=2)

    def refill(self, entries: list[tuple[Place, T, M]]) -> None:
        """Replace all items with some that are in order."""
        size = self._chunk_size * 3 // 4
        cuts = [zip(*entries[at : at + size]) for at in range(0, len(entries), size)]
        self._chunks = [_Chunk(*map(list, cut)) for cut in cuts]
        self._lasts = [chunk.places[-1] for chunk in self._chunks]
        self._length, self._whole.loose = len(entries), True

    def remove(self, place: Place) -> None:
        """Take an item out."""
        number = bisect_left(self._lasts, place)
        chunk = self._chunks[number]
        at = bisect_left(chunk.places, place)
        assert chunk.places[at] == place
        del chunk.places[at], chunk.items[at], chunk.marks[at]
        self._length -= 1
        chunk.loose = self._whole.loose = True
        if not chunk.places:
            del self._chunks[number], self._lasts[number]
            return
        self._lasts[number] = chunk.places[-1]
        if (
            number
            and len(chunk.places) + len(self._chunks[number - 1].places) < self._chunk_size / 2
        ):
            self._recut(number - 1, 2, pieces=1)

    def _recut(self, first: int, chunks: int, pieces: int) -> None:
        old = self._chunks[first : first + chunks]
        places = [place for chunk in old for place in chunk.places]
        items = [item for chunk in old for item in chunk.items]
        marks = [mark for chunk in old for mark in chunk.marks]
        size = -(-len(places) // pieces)
        cuts = [slice(at, at + size) for at in range(0, len(places), size)]
        new = [_Chunk(places[cut], items[cut], marks[cut]) for cut in cuts]
        self._chunks[first : first + chunks] = new
        self._lasts[first : first + chunks] = [chunk.places[-1] for chunk in new]

    def first(self) -> T | None:
        """The first item."""
        return self._chunks[0].items[0] if self._chunks else None

    def first_from(self, place: Place) -> T | None:
        """The first item at a place or after it."""
        number = bisect_left(self._lasts, place)
        if number == len(self._chunks):
            return None
        chunk = self._chunks[number]
        return chunk.items[bisect_left(chunk.places, place)]

    def count_before(self, place: Place) -> int:
        """How many items come before a place."""
        number = bisect_left(self._lasts, place)
        if number == len(self._chunks):
            return self._length
        earlier = sum([len(chunk.places) for chunk in self._chunks[:number]])
        return earlier + bisect_left(self._chunks[number].places, place)

    def combined(self) -> M:
        """A mark that covers all items. There must be some."""
        if self._whole.mark is None:
            self._whole.mark = self._combine([self._mark_of(chunk) for chunk in self._chunks])
            self._whole.loose = False
        return self._whole.mark

    def _mark_of(self, chunk: _Chunk[T, M]) -> M:
        if chunk.mark is None:
            chunk.mark, chunk.loose = self._combine(chunk.marks), False
        return chunk.mark

    def find(
        self, test: Callable[[M], bool], start: Place, stop: Place | None, meter: WorkMeter
    ) -> Steps[T | None]:
        """The first item from `start` up to but without `stop` whose mark passes a test."""
        chunks, first = self._chunks, bisect_left(self._lasts, start)
        for number in range(first, len(chunks)):
            chunk = chunks[number]
            at = bisect_left(chunk.places, start) if number == first else 0
            if stop is not None and chunk.places[at] >= stop:
                return None
            if number == first and test(chunk.marks[at]):
                return chunk.items[at]
            if meter.spend(2 if chunk.mark is not None else len(chunk.marks)):
                yield
            if test(self._mark_of(chunk)):
                for place, item, mark in zip(chunk.places[at:], chunk.items[at:], chunk.marks[at:]):
                    if stop is not None and place >= stop:
                        return None
                    if test(mark):
                        return item
                    if meter.spend(1):
                        yield
                if chunk.loose:
                    chunk.mark, self._whole.loose = None, True
            elif number == first and self._whole.mark is not None and not test(self._whole.mark):
                return None
        if chunks and (self._whole.loose or self._whole.mark is None):
            self._whole.mark = None
            self.combined()
        return None

    def entries(self) -> list[tuple[Place, T, M]]:
        """Everything in it, after checking that it is in order and its marks cover it."""
        found = [entry for c in self._chunks for entry in zip(c.places, c.items, c.marks)]
        places = [place for place, _, _ in found]
        assert places == sorted(set(places)) and len(found) == self._length
        assert self._lasts == [chunk.places[-1] for chunk in self._chunks]
        for chunk in self._chunks:
            for mark in (chunk.mark, self._whole.mark):
                assert mark is None or self._combine([mark, *chunk.marks]) == mark
        return found
