"""LABEL URL: each line read is `[ACTION, NAME]`. Holds that lock or calls `once`, and prints if it ran."""

import json
import sys

import crosslock

WITHIN = 600


def main(label: str, url: str) -> None:
    client, holds = crosslock.connect(url), []
    for request in sys.stdin:
        action, name = json.loads(request)
        if action == "hold":
            holds.append(client.lock(name).acquire())
            ran = True
        else:
            with client.once(name, WITHIN) as first:
                ran = first is not None
        print(json.dumps(ran), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
