"""Many small requests at once. Each one spends nearly all its time waiting for the store."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WIDTH = 16


def overlapped(
    request: Callable[[Item], Result], items: Iterable[Item], width: int = WIDTH
) -> Iterator[Result]:
    """Like `map`, but working up to `width` items ahead. No request outlives the iteration."""
    ahead: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(width) as pool:
        for item in items:
            ahead.append(pool.submit(request, item))
            if len(ahead) == width:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
