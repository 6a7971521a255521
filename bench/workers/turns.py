"""LIBRARY URL NAME: takes turns until each moment read, and prints when it asked, entered and left."""

import json
import sys
import time

from .libraries import LIBRARIES

HELD = AWAY = 0.002


def main(library: str, url: str, name: str) -> None:
    lock = LIBRARIES[library](url, 1)(name)
    for end in sys.stdin:
        turns: list[tuple[float, float, float]] = []
        while not turns or time.monotonic() < float(end):
            asked = time.monotonic()
            with lock:
                entered = time.monotonic()
                time.sleep(HELD)
                left = time.monotonic()
            turns.append((asked, entered, left))
            time.sleep(AWAY)
        print(json.dumps(turns), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
