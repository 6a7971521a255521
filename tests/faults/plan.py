"""What a workload process does, written down from a seed, so that the three languages only carry it out.

Each of `tasks` is a list of steps, which one task of the process repeats until the file `stop` exists:

1. Acquire `name` with `timeout`, and cancel that after `cancel` if it is set. `#` stands for the hold's id.
2. With `fence`, draw a token.
3. Check the hold every `check_every`, until it is lost, `hold` has passed or the file `faults_ended` exists.
   With `writes`, write to the `resource` with the token after every `checks_per_write` checks. Write after a
   loss as well, as a holder would that was paused between its check and its write.
4. After a loss, wait up to `told_within` to be told of it. Release, and `rest`. With `paced`, the time that
   the step took counts as rest.

A step's `mode` says how it acquires, and history.py lists them. With once and no-retry, 2 and 3 are the
work, which is marked for `within` unless it `fails`. Each of `terms` is a step too: the process stands for
one election, and does 2 and 3 whenever it leads.

The process then stays alive until its standard input ends, so that its exit cannot clean up after it.
"""

from random import Random

# Short holds make for many hand-overs. Long ones need renewals, and give the faults a target.
BRIEF_NAMES = ("brief-1", "brief-2", "brief-3", "brief-4")
LONG_NAMES = ("long-1", "long-2")
PLAIN_NAMES = BRIEF_NAMES + LONG_NAMES
SHARED_NAMES = ("shared-brief", "shared-long")
# With their modes.
ONCE_NAMES = {"once-1": "once", "once-2": "once", "no-retry-1": "no-retry", "no-retry-2": "no-retry"}
ELECTION = "leader"
NAMES = (*PLAIN_NAMES, *SHARED_NAMES, *ONCE_NAMES, ELECTION)
# A multiple of `ttl`, so that a mark outlasts the lock of a run that was killed.
WITHIN = 2

_STEPS = 500
_PLAIN = {"mode": "lock", "timeout": 0, "cancel": None, "writes": True, "within": 0, "fails": False}


def contend(rng: Random, ttl, rest, longest, readers):
    """Tasks with the same names meet in the process's own queue too. `longest` is a multiple of `ttl`."""

    def step(names, hold, patience, rest=rest):
        return {
            **_PLAIN,
            "name": rng.choice(names),
            "timeout": rng.choice([0, 0.005, 0.05, 0.3, patience, patience, patience]),
            "cancel": rng.choice([0, 0.001, 0.003, 0.01, 0.03, 0.2]) if rng.random() < 0.2 else None,
            "hold": hold,
            "fence": rng.random() < 0.8,
            "rest": rng.uniform(0, 2 * rest),
        }

    def brief():
        return step(BRIEF_NAMES, rng.choice([0, 0, 0.01]), patience=0.5)

    def long():
        return step(LONG_NAMES, rng.uniform(0.2, longest) * ttl, patience=1.5 * ttl)

    def mostly_reading(names, hold, patience):
        reads = {"mode": "shared", "writes": False} if rng.random() < 0.7 else {}
        return step(names, hold, patience, 2 * rest) | reads

    def brief_shared():
        return mostly_reading(SHARED_NAMES[:1] * 7 + SHARED_NAMES[1:], rng.choice([0, 0.01, 0.05]), 0.5)

    def long_shared():
        return mostly_reading(SHARED_NAMES[1:], rng.uniform(0.1, 1) * ttl, 1.5 * ttl)

    def once():
        work = step(list(ONCE_NAMES), rng.choice([0, 0.01, 0.2 * ttl, 0.6 * ttl]), ttl, 2 * rest)
        mode = ONCE_NAMES[work["name"]]
        return work | {"mode": mode, "cancel": None, "within": WITHIN * ttl, "fails": rng.random() < 0.25}

    makers = (brief, brief, long, once, *((brief_shared, long_shared) if readers else ()))
    return [[make() for _ in range(_STEPS)] for make in makers]


def lead(rng: Random, ttl):
    """Terms that need renewals, and that also end of their own accord."""
    term = {**_PLAIN, "name": ELECTION, "mode": "lead", "fence": True, "writes": False}
    return [{**term, "hold": rng.uniform(0.2, 3) * ttl} for _ in range(_STEPS)]


def never_repeat(names_per_second, tasks=8):
    """Tasks that take a new name each time, and draw a token for one name in ten."""
    step = {**_PLAIN, "name": "soak/#", "timeout": 30, "hold": 0, "rest": tasks / names_per_second}
    return [[{**step, "fence": number == 0} for number in range(10)]] * tasks


def complete(folder, label, url, tasks, *, terms=(), paced=False, flaw=None):
    return {
        "label": label,
        "url": url,
        "tasks": tasks,
        "terms": terms,
        "paced": paced,
        "flaw": flaw,
        "check_every": 0.01,
        "checks_per_write": 10,
        "told_within": 5,
        **{name: str(folder / name) for name in ("faults_ended", "stop")},
        "resource": str(folder / "resource"),
    }
