"""What a workload process does, written down from a seed, so that the three languages only carry it out.

Each of `tasks` is a list of steps, which one task of the process repeats until the file `stop` exists:

1. Acquire `name` with `timeout`, and cancel that after `cancel` if it is set. `#` stands for the hold's id.
2. With `fence`, draw a token.
3. Check the hold every `check_every`, until it is lost, `hold` has passed or the file `faults_ended` exists.
   With `writes`, write to the `resource` with the token after every `checks_per_write` checks. Write after a
   loss as well, as a holder would that was paused between its check and its write.
4. After a loss, wait up to `told_within` to be told of it. Release, and `rest`. With `paced`, the time since
   the last rest was due to end counts as rest.

A step's `mode` says how it acquires. These differ from a plain lock:

    shared          as a reader
    once, no-retry  2 and 3 are the work, which is marked for `limit` unless it `fails`
    lead            each of `terms` is such a step: the process does 2 and 3 whenever it wins the election
    thread          with the blocking calls, on a thread of its own
    semaphore       one of `limit` slots
    all             `lock_all` of the names between the commas; the token is that of the first
    max-hold        with `limit` as its `max_hold`
    lease           `acquire`, or with `claims` `claim`; then `renewals` times, wait for `hold` and renew;
                    then release, unless it `fails`
    transaction     on a connection to `database`; a check is a query, and it rolls back if it `fails`; the
                    connection is given up after `limit`
    fork            it forks after 1, and holds until its child has done the steps `in_child` and exited; with
                    `fails`, the child first releases the hold that it inherited
    run             `crosslock run`, with any `limit` as its `--max-hold`

The process then stays alive until its standard input ends, so that its exit cannot clean up after it.
"""

from dataclasses import dataclass
from functools import partial
from random import Random

from support.kinds import Kind
from support.workers import BUILT

from .call_rules import lingering
from .history import ALONE, QUICK

# Short holds make for many hand-overs. Long ones need renewals, and give the faults a target.
BRIEF_NAMES = ("brief-1", "brief-2", "brief-3")
LONG_NAMES = ("long-1", "long-2", "long-3")
PLAIN_NAMES = BRIEF_NAMES + LONG_NAMES
QUICK_NAMES = tuple(f"{QUICK}{number}" for number in range(1, 17))
SHARED_NAMES = ("shared-brief", "shared-long")
# With their modes.
ONCE_NAMES = {"once-1": "once", "once-2": "once", "no-retry-1": "no-retry", "no-retry-2": "no-retry"}
ELECTION = "leader"
SEMAPHORE, SLOTS = "pool", 2
# Jobs have a name almost to themselves, so that the faults of a wrapper find one.
JOB_NAME = "job"
NAMES = (*PLAIN_NAMES, *QUICK_NAMES, *SHARED_NAMES, *ONCE_NAMES, ELECTION, SEMAPHORE, "pool#2", JOB_NAME)
# A multiple of `ttl`, so that a mark outlasts the lock of a run that was killed.
WITHIN = 2

_STEPS = 200
_PLAIN = {
    "mode": "lock",
    "limit": 0,
    "timeout": 0,
    "cancel": None,
    "hold": 0,
    "fence": False,
    "writes": True,
    "fails": False,
    "rest": 0,
    "paced": False,
}


def own_name(purpose, client):
    return f"{ALONE}{purpose}-{client}"


def has_transactions(kind):
    return kind.sql and "postgres" in kind.schemes


def modes(kind, language, forks):
    """The workloads of a client, each by its main mode."""
    is_included = {
        **dict.fromkeys(("lock", "quick", "once", "lead", "semaphore", "all", "max-hold"), True),
        "shared": kind.readers,
        "lease": kind.leases,
        "transaction": has_transactions(kind),
        "thread": language != "node",
        "run": language == "python",
        "fork": forks,
    }
    return [mode for mode in is_included if is_included[mode]]


def modes_in(tasks):
    """Those that must be granted at some time."""
    steps = [step for steps in tasks for step in steps]
    return {step["mode"] for step in steps} | {"child" for step in steps if "in_child" in step}


@dataclass
class Steps:
    """Makes the steps of one client. Tasks with the same names meet in the process's own queue too."""

    rng: Random
    kind: Kind
    client: str
    # The mean rest after a plain lock.
    rest: float
    # The longest hold, as a multiple of `ttl`.
    longest: float

    @property
    def ttl(self):
        return self.kind.short_ttl

    def tasks(self, modes, pace):
        """`pace` is how many locks the quick lane asks for in a second."""
        # Locks that are asked for together share their system calls, and so cost less.
        lanes = max(1, min(8, int(pace / 4)))
        makers = {
            "lock": (self._brief, self._long),
            "quick": [partial(self._quick, lane, lanes, pace / lanes) for lane in range(lanes)],
            "once": (self._once,),
            "shared": (self._brief_shared, self._long_shared),
            "thread": (self._thread, self._thread),
            "semaphore": (self._semaphore,),
            "all": (self._all,),
            "max-hold": (self._max_hold,),
            "lease": (self._lease,),
            "transaction": (self._transaction,),
            "fork": (self._fork,),
            "run": (self._run,),
        }
        return [self._repeat(make) for mode in modes if mode != "lead" for make in makers[mode]]

    def terms(self):
        """Terms that need renewals, and that also end of their own accord."""
        term = {**_PLAIN, "name": ELECTION, "mode": "lead", "fence": True, "writes": False}
        return [{**term, "hold": self.rng.uniform(0.2, 3) * self.ttl} for _ in range(_STEPS)]

    def _repeat(self, make):
        steps = []
        while len(steps) < _STEPS:
            steps += make()
        return steps

    def _chance(self, share):
        return self.rng.random() < share

    def _step(self, names, hold, patience, rests=1, **fields):
        return {
            **_PLAIN,
            "name": self.rng.choice(names),
            "timeout": self.rng.choice([0, 0.005, 0.05, 0.3, patience, patience, patience]),
            "cancel": self.rng.choice([0, 0.001, 0.003, 0.01, 0.03, 0.2]) if self._chance(0.2) else None,
            "hold": hold,
            "fence": self._chance(0.8),
            "rest": self.rng.uniform(0, 2 * rests * self.rest),
            **fields,
        }

    def _brief(self, **fields):
        return [self._step(BRIEF_NAMES, self.rng.choice([0, 0, 0.01, 0.05]), 0.5, **fields)]

    def _long(self, **fields):
        names = LONG_NAMES * 3 + (JOB_NAME,)
        return [self._step(names, self.rng.uniform(0.2, self.longest) * self.ttl, 1.5 * self.ttl, **fields)]

    def _mostly_brief(self, **fields):
        """So every kind of hold meets plain locks, and is sometimes the target of a fault."""
        return (self._long if self._chance(0.1) else self._brief)(**fields)

    def _quick(self, lane, lanes, pace):
        """A burst of holds of no length, of which half are on names that all clients want."""
        length, own = max(1, min(25, int(pace / 2))), own_name(f"quick-{lane}", self.client)
        step = {**_PLAIN, "mode": "quick"}
        names = (*QUICK_NAMES[: 2 * lanes], *[own] * 2 * lanes)
        burst = [{**step, "name": self.rng.choice(names)} for _ in range(length)]
        for each in burst:
            each |= {"fence": self._chance(0.1), "timeout": self.rng.choice([0, 0, 0.02])}
        burst[-1] |= {"rest": length / pace, "paced": True}
        return burst

    def _mostly_reading(self, names, hold, patience):
        reads = {"mode": "shared", "writes": False} if self._chance(0.7) else {}
        return [self._step(names, hold, patience, rests=2, **reads)]

    def _brief_shared(self):
        names = SHARED_NAMES[:1] * 7 + SHARED_NAMES[1:]
        return self._mostly_reading(names, self.rng.choice([0, 0.01, 0.05]), 0.5)

    def _long_shared(self):
        return self._mostly_reading(SHARED_NAMES[1:], self.rng.uniform(0.1, 1) * self.ttl, 1.5 * self.ttl)

    def _once(self):
        hold = self.rng.choice([0, 0.01, 0.2 * self.ttl, 0.6 * self.ttl])
        work = self._step(list(ONCE_NAMES), hold, self.ttl, cancel=None, fails=self._chance(0.25))
        return [work | {"mode": ONCE_NAMES[work["name"]], "limit": WITHIN * self.ttl}]

    def _thread(self):
        return self._mostly_brief(mode="thread", cancel=None, rests=2)

    def _semaphore(self):
        hold = self.rng.choice([0, 0.01, 0.05, 0.05, 0.3, 0.6 * self.ttl])
        return [self._step([SEMAPHORE], hold, self.ttl, rests=3, mode="semaphore", limit=SLOTS)]

    def _probe(self, mode, name, timeout):
        return {**_PLAIN, "mode": mode, "name": name, "timeout": timeout}

    def _all(self):
        (step,), own = self._mostly_brief(mode="all", rests=3), own_name("all", self.client)
        # A long hold would keep a brief name from everyone else.
        others = self.rng.sample(BRIEF_NAMES, 2) if step["name"] in BRIEF_NAMES else []
        step["name"] = ",".join(dict.fromkeys([step["name"], *others, own]))
        return [step | {"rest": 0}, self._probe("after-all", own, self.ttl) | {"rest": step["rest"]}]

    def _max_hold(self):
        """Two in three mean to hold for longer than they may."""
        (step,) = self._mostly_brief(mode="max-hold", rests=3)
        hold = max(step["hold"], 0.03)
        return [step | {"hold": hold, "limit": round(hold * self.rng.choice([0.3, 0.6, 2]), 3)}]

    def _lease(self):
        lease = {"mode": "lease", "claims": self._chance(0.3), "renewals": self.rng.randrange(3)}
        if self._chance(0.8):
            return self._brief(**lease, rests=2)
        own = own_name("lease", self.client)
        hold = self.rng.uniform(0.2, 0.7) * self.ttl
        # The first probe meets what a killed process has left.
        probe = self._probe("after-lease", own, lingering(self.ttl, self.kind.lateness))
        return [probe, self._step([own], hold, 0, **lease, fails=self._chance(0.6), rest=0), probe]

    def _transaction(self):
        (step,) = self._mostly_brief(mode="transaction", fails=self._chance(0.3), rests=2)
        return [step | {"limit": step["timeout"] + step["hold"] + self.ttl}]

    def _fork(self):
        (step,) = self._mostly_brief(mode="fork", cancel=None, fails=self._chance(0.5))
        rival = {**_PLAIN, "mode": "thread", "name": step["name"]}
        own = self._probe("child", own_name("child", self.client), self.ttl) | {"fence": True}
        return [step | {"in_child": [own, rival], "rest": step["rest"] + self.rng.uniform(0, 2 * self.ttl)}]

    def _run(self):
        hold = self.rng.uniform(0.2, self.longest) * self.ttl
        limit = round(hold / 3, 3) if self._chance(0.25) else 0
        step = self._step([JOB_NAME], hold, 0, mode="run", limit=limit)
        return [
            step | {"timeout": self.rng.choice([0, 0.3, *[2 * self.ttl] * 4]), "rest": step["rest"] + 0.5}
        ]


def never_repeat(names_per_second, tasks=8):
    """Tasks that take a new name each time, and draw a token for one name in ten."""
    step = {**_PLAIN, "name": "soak/#", "timeout": 30, "rest": tasks / names_per_second, "paced": True}
    return [[{**step, "fence": number == 0} for number in range(10)]] * tasks


def complete(folder, label, url, tasks, *, terms=(), flaw=None, kind=None):
    return {
        "label": label,
        "url": url,
        "tasks": tasks,
        "terms": terms,
        "flaw": flaw,
        "check_every": 0.02,
        "checks_per_write": 5,
        "told_within": 5,
        **{name: str(folder / name) for name in ("faults_ended", "stop", "resource")},
        "crosslock": str(BUILT / "crosslock"),
        **(_of_store(kind, url) if kind else {}),
    }


def _of_store(kind, url):
    return {
        "ttl": kind.short_ttl,
        "database": url.partition("?")[0] if has_transactions(kind) else None,
        # Or the transaction of a client that is cut off would keep its lock for ever.
        "after_begin": f"SET LOCAL idle_in_transaction_session_timeout = '{kind.short_ttl}s'",
    }
