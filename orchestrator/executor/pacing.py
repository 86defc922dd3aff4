"""Keeps the event loop turning while a thousand nodes all have work for it."""

import asyncio

_AT_ONCE = 8


class Turnstile:
    """Lets a few nodes proceed in each turn of the loop, since asyncio runs all that is ready before any timer."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def wait(self) -> None:
        async with self._places:
            await asyncio.sleep(0)
