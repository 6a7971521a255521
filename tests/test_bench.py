"""The benchmark's arithmetic, its report, and some sections at tiny sizes. `--smoke` runs them all."""

import math
import socket
from xml.etree import ElementTree

import pytest
import redis

import servers
from bench import report
from bench.builds import TreeBuilds
from bench.chart import MET, MISSED, chart
from bench.harness import Bench, Plan
from bench.relay import relaying
from bench.results import HandOff, Row, at_least, at_most, interleave, spread
from bench.sections import cycles, handoff, idle, once
from support import ROOT, stopwatch
from support.store import server_url

AHEAD = Row("redis", "1 thread", [3000, 3300, 2700], {"slow": [5, 5, 5], "fast": [1000] * 3}, at_least(1.3))
BEHIND = Row("file", "a < b", [50], {"peer": [100]}, at_least(2))


def test_contenders_take_turns_at_going_first_and_keep_their_own_figures():
    order = []
    contenders = {label: lambda label=label: order.append(label) or len(order) for label in "abc"}
    assert interleave(contenders, 4) == {"a": [1, 6, 8, 10], "b": [2, 4, 9, 11], "c": [3, 5, 7, 12]}
    assert "".join(order) == "abcbcacababc"


def test_spread_is_half_the_range_over_the_median():
    assert [spread([80, 100, 130]), spread([7]), spread([0, 0])] == [0.25, 0, 0]


def test_ratio_is_taken_within_each_round():
    assert Row("s", "c", [10, 40, 90], {"peer": [5, 40, 30]}).score == 2


@pytest.mark.parametrize(("target", "score"), [(at_least(1), 0.5), (at_most(1), 2)])
def test_ratio_is_to_the_best_rival_and_never_to_a_floor(target, score):
    row = Row("s", "c", [10], {"low": [5], "high": [20]}, target, context={"lowest": [1], "highest": [99]})
    assert (row.score, row.is_missed) == (score, True)


@pytest.mark.parametrize(
    ("value", "target", "is_missed"),
    [(2, at_least(2), False), (1.999, at_least(2), True), (2, at_most(2), False), (2.001, at_most(2), True)],
)
def test_target_is_judged_before_rounding(value, target, is_missed):
    assert Row("s", "c", [value], target=target).is_missed == is_missed


def test_growth_from_nothing_is_a_miss():
    row = Row("s", "c", [5, 5], {"small": [0, 0]}, at_most(12))
    assert report.line(row) == "| s | c | 5 ±0% | small 0 ±0% | infx | ≤ 12x: **missed** |"


def test_hand_off_measures_from_each_exit_to_the_next_entry():
    first, second = [(0, 0, 2), (4, 8, 10), (11, 17, 19)], [(0, 3, 5)]
    assert HandOff.of([first, second], end=20) == HandOff(
        median_gap=3, longest_wait=6, smallest_share=0.25, grants=4
    )


def test_process_that_gets_the_lock_only_after_the_round_has_starved():
    greedy, starved = [(0, 0, 2), (3, 3, 5)], [(0, 30, 32)]
    assert HandOff.of([greedy, starved], end=6) == HandOff(
        median_gap=1, longest_wait=30, smallest_share=0, grants=3
    )


def test_hand_off_refuses_overlapping_holders():
    with pytest.raises(ValueError, match="at once"):
        HandOff.of([[(0, 0, 2)], [(0, 1, 3)]], end=9)


def test_report_has_every_peer_and_says_met_or_missed():
    untargeted = Row("redis", "threads", [2], context={"floor": [0.12345]})
    page = report.markdown({"Speed": [AHEAD, BEHIND, untargeted], "Not run": []}, "A machine.", "c.svg")
    assert page.splitlines()[-3:] == [
        "| redis | 1 thread | 3,000 ±10% | slow 5 ±0%; fast 1,000 ±0% | 3x ±10% | ≥ 1.3x: met |",
        "| file | a < b | 50 | peer 100 | 0.5x | ≥ 2x: **missed** |",
        "| redis | threads | 2 | (floor 0.123) |  |  |",
    ]
    assert "Targets: 1 met, 1 missed." in page
    assert "Not run" not in page


def test_new_figures_replace_the_old_and_leave_the_rest_of_the_page():
    page = (ROOT / "docs/benchmarks.md").read_text()
    rewritten = report.with_figures(report.with_figures(page, "FIRST\n"), "SECOND\n")
    assert "SECOND" in rewritten and "FIRST" not in rewritten
    assert rewritten.startswith(page.split(report.START)[0]) and rewritten.endswith(page.split(report.END)[1])
    with pytest.raises(ValueError, match="marks"):
        report.with_figures("a page without them", "figures")


def test_chart_draws_a_win_to_the_right_of_level_and_a_loss_to_the_left():
    _, win, loss = ElementTree.fromstring(chart([AHEAD, BEHIND])).findall("{*}rect")
    assert (win.get("fill"), loss.get("fill")) == (MET, MISSED)
    assert float(loss.get("x")) + float(loss.get("width")) == pytest.approx(float(win.get("x")))
    assert float(win.get("width")) / float(loss.get("width")) == pytest.approx(1.585, abs=0.01)


def test_relay_counts_what_the_client_sends_and_not_the_replies():
    with relaying(server_url("REDIS")) as relay, socket.create_connection(relay.server_address) as client:
        client.sendall(b"PING\r\n")
        assert (client.recv(99), relay.bytes_sent) == (b"+PONG\r\n", 6)


def test_relay_counts_requests_that_are_sent_together_as_one_round_trip():
    with relaying(server_url("REDIS")) as relay, socket.create_connection(relay.server_address) as client:
        replies = client.makefile("rb")
        for count in (1, 3):
            client.sendall(b"PING\r\n" * count)
            assert replies.read(7 * count) == b"+PONG\r\n" * count
        assert relay.round_trips == 2


def test_relay_delays_each_request():
    with relaying(server_url("REDIS"), 0.2) as relay, redis.Redis.from_url(relay.url) as client:
        client.ping()
        elapsed = stopwatch()
        assert client.ping() and elapsed() >= 0.2


@pytest.fixture(scope="module")
def tiny():
    """On a Redis of its own, because the server's count of commands is for all clients."""
    with servers.Redis() as server:
        yield Bench(Plan(rounds=1, seconds=0.02, shrink=100, ttl=1.5), TreeBuilds(), "redis", server.url)


def figures(section, bench):
    return {row.case.rpartition(": ")[2]: row for row in section(bench)}


def test_commands_inside_a_script_are_counted(tiny):
    with redis.Redis.from_url(tiny.url) as server:
        server.ping()
        before = handoff.redis_commands(tiny.url)
        server.eval("for i=1,100 do redis.call('GET','a') end", 0)
        # Each question opens a connection, which takes a few commands.
        assert 101 <= handoff.redis_commands(tiny.url) - before <= 105


def test_a_skipped_once_takes_one_round_trip_when_marked_and_more_when_busy(tiny):
    marked, busy = once.skipped(tiny)
    assert 1 == marked.score < busy.score <= 3


def test_shared_cycles_are_compared_with_exclusive_ones(tiny):
    rows = list(cycles.shared(tiny))
    assert [(row.best_rival, 0 < row.score < math.inf) for row in rows] == [("exclusive", True)] * 2


def test_fairness_gives_the_least_share_and_the_commands_of_a_grant(tiny):
    rows = figures(handoff.fairness, tiny)
    assert 0 <= rows["fewest grants over the mean"].score <= 1
    assert rows["commands a grant"].score > 2


def test_idle_waiters_get_the_names_that_are_freed_and_their_process_keeps_its_holds(tiny):
    cpu, delay, valid = (row.score for row in idle.waiters(tiny))
    assert cpu > 0 and 0 < delay < math.inf and valid == idle.OWN_HOLDS


def test_idle_candidates_are_compared_with_waiters(tiny):
    rows = figures(idle.candidates, tiny)
    assert list(rows) == ["% of a core", "bytes sent to the store"]
    assert all(0 < row.score < math.inf for row in rows.values())
