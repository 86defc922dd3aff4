"""Keeps the event loop turning while a thousand nodes all have work for it."""

import asyncio

_AT_ONCE = 8


class Turnstile:
    """asyncio runs everything that is ready before it looks at a timer again. This lets only a few nodes be ready."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def wait(self) -> None:
        async with self._places:
            await asyncio.sleep(0)
