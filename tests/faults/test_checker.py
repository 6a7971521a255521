"""The checker, on small made-up histories."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from . import checker, timeline
from .history import CutOff, Drop, Fault, History, Ousting, Write
from .state import RunState

TTL = 6
A, B, C = "rust-1.1.0.0", "node-2.1.0.0", "python-3.1.0.0"


def history_of(*holds, **fields):
    history = History(ttl=TTL, **fields)
    for lines in holds:
        for line in lines:
            history.add(line)
    return history


def hold(id, granted, *events, asked=None, name="job", mode="lock", slot=0):
    """Each event is `TIME EVENT [DETAIL]`."""
    asked = granted - 0.01 if asked is None else asked
    lines = [f"{asked} ask {id} {name} {mode}", f"{granted} grant {id} 0 {slot}"]
    for event in events:
        time, what, *detail = event.split()
        lines.append(" ".join([time, what, id, *detail]))
    return lines


def clean(id, start, end, token=None, **options):
    drawn = [f"{start} token {token}"] if token is not None else []
    return hold(id, start, f"{start} valid", *drawn, f"{end} release", f"{end} released", **options)


def lost(id, start, last_valid, token=None, **options):
    drawn, end = [f"{start} token {token}"] if token else [], last_valid + 0.01
    ending = (f"{end} {event}" for event in ("lost", "told", "release", "raised"))
    return hold(id, start, *drawn, f"{last_valid} valid", *ending, **options)


def reset(start=2, end=2.1, **whose):
    return Drop("reset", start, end, notice=TTL / 3, **whose)


def broken(*holds, **fields):
    return checker.check(history_of(*holds, **fields)).broken_rules


def test_holds_in_turn_and_holds_of_other_names_pass():
    assert (
        broken(clean(A, 1, 2, token=5), clean(B, 2.001, 3, token=6), clean(C, 1, 3, 1, name="other")) == set()
    )


@pytest.mark.parametrize("first", [clean(A, 1, 3), lost(A, 1, 3), hold(A, 1, "3 valid")])
def test_two_valid_holds_at_once_are_an_overlap(first):
    assert broken(first, clean(B, 2.999, 4)) == {"overlap"}


def test_a_long_hold_is_compared_with_every_hold_inside_it():
    verdict = checker.check(history_of(clean(A, 1, 9), clean(B, 2, 3), clean(C, 4, 5)))
    assert [violation.time for violation in verdict.violations] == [2, 4]


def test_a_grant_during_a_valid_hold_is_an_overlap_even_if_it_is_never_checked():
    assert broken(clean(A, 1, 3), hold(B, 2)) == {"overlap"}


def test_a_grant_that_a_paused_client_records_late_and_finds_lost_is_no_overlap():
    late = hold(B, 9, "9 lost", "9 told", "9 release", "9 raised", asked=1)
    assert broken(clean(A, 8, 10), late) == set()


@pytest.mark.parametrize("whose", [{}, {"client": "rust-1"}, {"hold": A}])
def test_an_overlap_after_the_store_dropped_the_lock_is_a_window_and_is_measured(whose):
    verdict = checker.check(history_of(lost(A, 1, 3.5), clean(B, 2.25, 2.5), drops=[reset(**whose)]))
    assert verdict.violations == []
    assert verdict.windows == [checker.Window("reset", "job", 2.25, 1.25, is_unreported=False)]


def test_the_dropped_hold_can_be_the_one_that_was_recorded_second():
    holds = lost(A, 2.3, 2.31, asked=1.9), clean(B, 2.2, 3)
    assert broken(*holds, drops=[reset(client="rust-1")]) == set()


@pytest.mark.parametrize(
    "drop",
    [reset(client="node-2"), reset(client="python-3"), reset(hold=C), reset(0.5, 0.9), reset(2.6, 2.7)],
    ids=["of the successor", "of a third client", "of another hold", "before the hold", "after the overlap"],
)
def test_a_drop_that_cannot_have_caused_an_overlap_does_not_excuse_it(drop):
    assert broken(lost(A, 1, 3), clean(B, 2.5, 4), drops=[drop]) == {"overlap"}


def test_a_drop_does_not_excuse_a_hold_that_was_still_waiting_long_after_it():
    assert broken(lost(A, 5, 7, asked=1), clean(B, 6, 8), drops=[reset()]) == {"overlap"}


def test_a_fault_that_drops_nothing_excuses_nothing():
    faults = [Fault("silence both", 1.5, 4, "rust-1", hit=True)]
    assert broken(lost(A, 1, 3), clean(B, 2.5, 4), faults=faults) == {"overlap"}


def test_a_window_may_not_outlast_the_time_to_notice():
    assert broken(lost(A, 1, 5.3), clean(B, 2.2, 6), drops=[reset()]) == {"window"}


def test_a_dropped_hold_that_had_a_rival_may_not_release_cleanly():
    assert broken(clean(A, 1, 3), clean(B, 2.5, 4), drops=[reset()]) == {"silent-loss"}


def test_a_clean_release_of_a_holder_that_could_hear_nothing_is_counted_as_unreported():
    failover = Drop("promote silently", 2, 2.1, notice=TTL)
    verdict = checker.check(history_of(clean(A, 1, 3), clean(B, 2.5, 4), drops=[failover]))
    assert (verdict.broken_rules, [window.is_unreported for window in verdict.windows]) == (set(), [True])


def test_a_hold_that_was_released_by_force_may_not_release_cleanly():
    assert broken(clean(A, 1, 3), drops=[reset(hold=A)]) == {"silent-loss"}


@pytest.mark.parametrize("ending", [("2 told", "2 release", "2 released"), ("2 release", "2 raised")])
def test_a_loss_must_be_both_announced_and_raised(ending):
    assert broken(hold(A, 1, "2 lost", *ending)) == {"silent-loss"}


def test_lost_is_final():
    assert broken(hold(A, 1, "2 lost", "3 valid")) == {"revival"}


@pytest.mark.parametrize("tokens", [(5, 5), (5, 4), (0, 1), (1, 2**63)])
def test_tokens_must_be_in_range_and_rise_strictly_whatever_the_store_dropped(tokens):
    first, second = tokens
    holds = clean(A, 1, 2, first), clean(C, 2.5, 2.6), clean(B, 3, 4, second)
    assert broken(*holds, drops=[reset()]) == {"token"}


@pytest.mark.parametrize(("accepted", "rules"), [(True, {"stale-write"}), (False, set())])
def test_a_write_after_a_successors_must_be_refused(accepted, rules):
    writes = [Write(1.5, A, True), Write(3.5, B, True), Write(3.6, A, accepted), Write(3.7, B, True)]
    assert broken(lost(A, 1, 2, token=5), clean(B, 3, 4, token=6), writes=writes) == rules


@pytest.mark.parametrize(("asked", "rules"), [(2.1, {"bypass"}), (1.9, set())])
def test_a_silenced_client_gets_nothing_that_it_asks_for_meanwhile(asked, rules):
    faults = [Fault("silence up", 2, 4, "rust-1", hit=True, silence=(2, 4))]
    assert broken(clean(A, 2.2, 3, asked=asked), faults=faults) == rules


def test_recovery_is_the_longest_wait_of_any_name_or_client():
    verdict = checker.check(history_of(clean(A, 11, 12), clean(B, 13, 14), faults_ended=10))
    assert (verdict.violations, verdict.recovery) == ([], 3)


@pytest.mark.parametrize(
    "other",
    [
        clean(B, 10.1 + TTL + checker.RECOVERY_MARGIN, 99),
        clean(B, 1, 2),
        ["11 ask rust-1.1.1.0 other lock", "12 busy rust-1.1.1.0"],
    ],
    ids=["a late client", "a stuck client", "a stuck name"],
)
def test_every_name_and_client_must_be_granted_soon_after_the_faults(other):
    assert broken(clean(A, 11, 12), other, faults_ended=10) == {"recovery"}


def test_the_client_that_was_killed_for_good_need_not_recover():
    assert broken(clean(A, 11, 12), clean(B, 1, 2), faults_ended=10, not_replaced="node-2") == set()


def test_a_lock_that_is_left_held_fails():
    assert broken(clean(A, 11, 12), faults_ended=10, left_held=["job"]) == {"left-held"}


@pytest.mark.parametrize(("event", "rules"), [("error", {"unexpected"}), ("outage", set())])
def test_only_retryable_errors_are_put_down_to_faults(event, rules):
    assert broken([f"1 ask {A} job lock", f'2 {event} {A} "why"']) == rules


READER, LEADER = {"mode": "shared"}, {"mode": "lead"}
ONCE, NO_RETRY = {"mode": "once 10"}, {"mode": "no-retry 10"}


def test_readers_may_overlap_and_are_counted():
    readers = clean(A, 1, 5, **READER), clean(B, 2, 5, **READER), clean(C, 3, 4, **READER)
    verdict = checker.check(history_of(*readers))
    assert (verdict.violations, verdict.readers_together) == ([], 2)


@pytest.mark.parametrize(("first", "second"), [(READER, {}), ({}, READER)])
def test_a_writer_may_not_overlap_a_reader(first, second):
    assert broken(clean(A, 1, 3, **first), clean(B, 2, 4, **second)) == {"beside-reader"}


def test_a_drop_of_one_reader_does_not_excuse_a_writer_beside_another():
    holds = lost(A, 1, 3, **READER), lost(B, 1, 3, **READER), clean(C, 2.5, 4)
    assert broken(*holds, drops=[reset(client="rust-1")]) == {"beside-reader"}


@pytest.mark.parametrize(
    ("other", "start", "rules"),
    [(B, 11.5, set()), (B, 13, {"readers-apart"}), ("rust-1.1.1.0", 11.5, {"readers-apart"})],
)
def test_readers_of_two_processes_must_overlap_at_some_time(other, start, rules):
    assert broken(clean(A, 11, 12, **READER), clean(other, start, 14, **READER), faults_ended=10) == rules


@pytest.mark.parametrize(("first", "second"), [(READER, {}), ({}, READER), (READER, READER)])
def test_tokens_rise_across_both_kinds(first, second):
    assert broken(clean(A, 1, 2, 5, **first), clean(B, 3, 4, 6, **second)) == set()
    assert broken(clean(A, 1, 2, 5, **first), clean(B, 3, 4, 5, **second)) == {"token"}


@pytest.mark.parametrize(("token", "rules"), [(8, set()), (6, {"token"})])
def test_readers_draw_tokens_in_any_order_and_a_writers_is_above_all(token, rules):
    readers = hold(A, 1, "2.5 token 7", "3 valid", **READER), clean(B, 2, 3, 5, **READER)
    assert broken(*readers, clean(C, 4, 5, token)) == rules


@pytest.mark.parametrize("first", [clean(A, 1, 2, **ONCE), lost(A, 1, 2, **ONCE)])
@pytest.mark.parametrize(("start", "rules"), [(10.9, {"ran-again"}), (11, set())])
def test_work_is_not_run_again_while_its_mark_lasts(first, start, rules):
    assert broken(first, clean(B, start, 12, **ONCE)) == rules


@pytest.mark.parametrize("ending", [("2 release", "2 ended"), ()], ids=["failed", "killed"])
@pytest.mark.parametrize(("mode", "rules"), [(ONCE, set()), (NO_RETRY, {"ran-twice"})])
def test_work_that_did_not_succeed_runs_again_only_with_retry(ending, mode, rules):
    assert broken(hold(A, 1, "2 valid", *ending, **mode), clean(B, 3, 4, **mode)) == rules


@pytest.mark.parametrize(("drops", "rules"), [([], {"ran-again"}), ([reset(1.6, 1.7)], set())])
def test_a_caller_that_waited_for_a_run_must_see_its_mark_unless_the_lock_was_dropped(drops, rules):
    assert broken(clean(A, 1, 2, **ONCE), clean(B, 2.1, 3, asked=1.5, **ONCE), drops=drops) == rules


def test_a_run_that_began_before_a_lost_holder_wrote_its_mark_passes():
    late = hold(A, 1, "2 valid", *(f"9 {event}" for event in ("lost", "told", "release", "raised")), **ONCE)
    assert broken(late, clean(B, 8, 10, **ONCE)) == set()


def test_a_run_that_a_paused_client_records_after_its_mark_ran_out_passes():
    assert broken(hold(A, 13, asked=1, **NO_RETRY), clean(B, 12, 12.5, **NO_RETRY)) == set()


@pytest.mark.parametrize(("mode", "rule"), [(ONCE, "ran-again"), (NO_RETRY, "ran-twice")])
def test_only_a_store_that_lost_its_data_between_two_runs_excuses_the_second(mode, rule):
    runs = clean(A, 1, 2, **mode), clean(B, 5, 6, **mode)
    assert broken(*runs, drops=[reset(3, 4, forgets=True)]) == set()
    for drop in (reset(1.5, 4), reset(0, 0.5, forgets=True), reset(7, 8, forgets=True)):
        assert broken(*runs, drops=[drop]) == {rule}


@pytest.mark.parametrize(("late", "rules"), [(9.9, set()), (10.1, {"recovery"})])
def test_work_must_run_again_once_its_mark_has_run_out(late, rules):
    run = clean(A, 10 + TTL + checker.RECOVERY_MARGIN + late, 99, name="work", **ONCE)
    assert broken(clean("rust-1.1.1.0", 11, 12), run, faults_ended=10) == rules


def test_two_leaders_may_not_be_valid_at_once():
    assert broken(hold(A, 1, "3 valid", "3 ended", **LEADER), hold(B, 2, "4 valid", **LEADER)) == {
        "two-leaders"
    }


DUE = 2 + TTL + 1 + checker.SUCCESSION_MARGIN


@pytest.mark.parametrize(
    ("successor", "rules"),
    [
        (hold(B, DUE, "99 valid", **LEADER), set()),
        (hold(B, DUE + 0.1, "99 valid", **LEADER), {"no-leader"}),
        (hold(B, 3, "3 lost", **LEADER), {"no-leader"}),
        (hold(B, 0.2, "0.5 valid", **LEADER), {"no-leader"}),
        (hold("rust-1.1.0.1", 3, "4 valid", **LEADER), {"no-leader"}),
        (clean(B, 3, 4, name="other"), {"no-leader"}),
    ],
    ids=["in time", "late", "never valid", "an earlier term", "the same client", "a plain lock"],
)
def test_another_client_must_lead_soon_after_the_leader_is_ousted(successor, rules):
    oustings = [Ousting("pause elected", 2, "rust-1")]
    assert broken(hold(A, 1, "2 valid", **LEADER), successor, oustings=oustings) == rules


def test_the_timeline_shows_holders_tokens_faults_and_violations():
    faults = [Fault("pause holder", 2, 20, "rust-1", hit=True)]
    history = history_of(clean(A, 1, 30, token=41), clean(B, 20, 50, token=42), faults=faults)
    picture = ElementTree.fromstring(timeline.draw_highlight(history, checker.check(history), "a & b"))
    texts = {element.text for element in picture.findall("{*}text")}
    assert {"a & b", "rust-1 #41", "node-2 #42", "pause holder"} <= texts
    assert f"overlap: {A} and {B} both held job for 10.000 s" in texts


def test_a_run_under_way_shows_no_write_before_its_grant():
    asked, granted = hold(A, 1)
    writes, unread = [], [[asked], [granted]]

    def new_events():
        # The grant and its write come just after this look at the client's record.
        writes[:] = [Write(1.1, A, accepted=True)]
        return unread.pop(0)

    client, topology = SimpleNamespace(new_events=new_events), SimpleNamespace(url="")
    state = RunState(None, topology, [client], History(ttl=TTL), writes)
    assert checker.check(state.catch_up()).violations == []
    assert state.history.writes == []
    assert checker.check(state.catch_up()).violations == []
    assert state.history.writes == writes


def failover(start=2, end=20):
    return Drop("cut off primary", start, end, notice=TTL, forgets=True, splits=True)


@pytest.mark.parametrize(("last_valid", "rules"), [(20 + TTL, set()), (22 + TTL, {"window"})])
def test_a_deposed_primary_may_keep_a_hold_valid_until_a_ttl_after_the_failover(last_valid, rules):
    assert broken(clean(A, 3, last_valid), clean(B, 4, 5), drops=[failover()]) == rules


def test_only_a_failover_that_splits_excuses_tokens_and_writes_and_they_are_counted():
    holds = lost(A, 3, 3.5, token=6), clean(B, 4, 5, token=5)
    writes = [Write(4.5, B, True), Write(4.6, A, True)]
    verdict = checker.check(history_of(*holds, writes=writes, drops=[failover()]))
    assert (verdict.violations, verdict.excused) == ([], {"token": 1, "stale-write": 1})
    for drop in (reset(2, 20, forgets=True), failover(0, 1), failover(6, 7)):
        assert broken(*holds, writes=writes, drops=[drop]) == {"token", "stale-write"}


@pytest.mark.parametrize(("may_grant", "rules"), [(True, set()), (False, {"unconfirmed"})])
def test_a_primary_that_is_cut_off_grants_nothing_that_must_wait_for_replicas(may_grant, rules):
    before, other = clean("rust-1.1.0.1", 2.1, 2.2, asked=1.9), clean(B, 5, 6)
    cut_offs = [CutOff("rust-1", 2, 4, 9, may_grant, probes=[(1.9, 2.1), (7, 7.5), (8.9, 9.1)])]
    verdict = checker.check(history_of(before, clean(A, 3, 4), other, cut_offs=cut_offs))
    assert (verdict.broken_rules, verdict.cut_off_grants) == (rules, [[1, 5.5]])


def slot(number):
    return {"mode": "semaphore 2", "slot": number}


@pytest.mark.parametrize(("third", "rules"), [(3, {"over-limit"}), (2, {"overlap"}), (1, {"overlap"})])
def test_a_semaphore_has_no_more_holders_than_its_limit(third, rules):
    two = clean(A, 1, 5, 9, **slot(1)), clean(B, 2, 5, 7, **slot(2))
    assert broken(*two) == set()
    assert broken(*two, clean(C, 3, 4, **slot(third))) == rules


@pytest.mark.parametrize(("start", "rules"), [(11.5, set()), (13, {"never-full"})])
def test_a_semaphore_must_be_full_at_some_time(start, rules):
    assert broken(clean(A, 11, 12, **slot(1)), clean(B, start, 14, **slot(2)), faults_ended=10) == rules


@pytest.mark.parametrize(("name", "rules"), [("a", {"overlap"}), ("b", {"overlap"}), ("c", set())])
def test_lock_all_excludes_on_each_of_its_names(name, rules):
    assert broken(clean(A, 1, 3, name="a,b", mode="all"), clean(B, 2, 4, name=name)) == rules


@pytest.mark.parametrize(("name", "rules"), [("a", {"token"}), ("b", set())])
def test_the_token_of_lock_all_is_that_of_its_first_name(name, rules):
    assert broken(clean(A, 1, 2, 6, name="a,b", mode="all"), clean(B, 3, 4, 5, name=name)) == rules


def pause(start, end, client="rust-1"):
    return [Fault("pause", start, end, client, hit=True)]


@pytest.mark.parametrize(("mode", "rule"), [("after-all", "kept-part"), ("after-lease", "lease-outlived")])
def test_a_name_that_stays_taken_needs_a_recent_fault_of_its_client_or_the_servers(mode, rule):
    probe = [f"40 ask {A} alone-a {mode}", f"50 busy {A}"]
    for faults in ([], pause(30, 40.9), pause(45, 46, "node-2"), pause(51, 52)):
        assert broken(probe, faults=faults) == {rule}
    for faults in (pause(30, 41.1), pause(45, 46, None)):
        assert broken(probe, faults=faults) == set()


LEASE = {"mode": "lease", "asked": 1}


@pytest.mark.parametrize(
    ("events", "end"),
    [((), 1 + TTL), (("3 renewed", "4 ended"), 3 + TTL), (("3 renewed", "4 release", "4.5 ended"), 4)],
    ids=["its process died", "renewed", "released"],
)
def test_a_lease_lasts_for_its_ttl_from_the_start_of_its_last_call(events, end):
    assert broken(hold(A, 1.5, *events, **LEASE), clean(B, end - 0.1, 20)) == {"lease-cut"}
    assert broken(hold(A, 1.5, *events, **LEASE), clean(B, end + 0.001, 20)) == set()


def test_a_lease_may_not_be_granted_beside_a_lock_unless_it_is_recorded_after_its_end():
    assert broken(clean(B, 1.2, 20), hold(A, 2, **LEASE)) == {"overlap"}
    assert broken(clean(B, 8, 20), hold(A, 9, **LEASE)) == set()


@pytest.mark.parametrize(
    ("time", "drops", "rules"), [(6.9, [], {"lease-cut"}), (7, [], set()), (6.9, [reset()], set())]
)
def test_a_lease_can_be_renewed_until_its_end_unless_it_was_dropped(time, drops, rules):
    assert broken(hold(A, 1.5, f"{time} lost", f"{time} ended", **LEASE), drops=drops) == rules


@pytest.mark.parametrize("ending", [lost, clean])
@pytest.mark.parametrize(("last_valid", "rules"), [(3, set()), (3.002, {"past-max-hold"})])
def test_a_hold_is_not_valid_past_its_max_hold(ending, last_valid, rules):
    assert broken(ending(A, 1, last_valid, mode="max-hold 2")) == rules


@pytest.mark.parametrize(
    ("limit", "alive", "rules"), [(2, 4.8, set()), (2, 5, {"past-max-hold"}), (0, 9, set())]
)
def test_a_job_is_dead_soon_after_its_max_hold(limit, alive, rules):
    assert broken(hold(A, 1, f"{alive} valid", mode=f"run {limit}")) == rules


@pytest.mark.parametrize(
    ("alive", "drops", "rules"),
    [(2.4, [], set()), (2.6, [], {"job-alive"}), (5.9, [reset()], set()), (6.1, [reset()], {"window"})],
)
def test_a_job_is_dead_before_its_successor_or_soon_after_a_drop(alive, drops, rules):
    assert broken(hold(A, 1, f"{alive} valid", mode="run"), clean(B, 2.5, 9), drops=drops) == rules


@pytest.mark.parametrize(("drops", "rules"), [([reset()], set()), ([], {"token", "stale-write"})])
def test_a_job_that_starts_after_its_lock_was_dropped_has_an_older_token(drops, rules):
    holds = clean(B, 2.2, 2.3, 6), hold(A, 2.4, "2.4 token 5", "2.5 valid", asked=1, mode="run")
    assert broken(*holds, writes=[Write(2.45, A, True), Write(2.46, B, True)], drops=drops) == rules


def test_a_forked_child_holds_nothing():
    assert broken(hold(A, 1, "1.1 inherited", mode="fork")) == {"child-holds"}


@pytest.mark.parametrize(
    ("last_valid", "faults", "rules"), [(2, [], {"parent-lost"}), (2, pause(0, 1), set()), (7, [], set())]
)
def test_a_parent_loses_its_lock_only_to_a_fault_or_a_lapse(last_valid, faults, rules):
    assert broken(lost(A, 1, last_valid, mode="fork"), faults=faults) == rules


@pytest.mark.parametrize(
    "child", [[f"1 ask {A} alone-a child", f"2 busy {A}"], clean(A, 9.1, 10, asked=1, mode="child")]
)
def test_a_forked_child_can_lock_at_once(child):
    assert broken(child) == {"child-stuck"}
    assert broken(child, faults=pause(1.5, 3)) == broken(clean(A, 2, 3, asked=1, mode="child")) == set()


@pytest.mark.parametrize(
    ("workload", "rules"),
    [(("rust", "lock"), set()), (("node", "lock"), {"never-granted"}), (("rust", "all"), {"never-granted"})],
)
def test_each_workload_must_be_granted_in_each_language_that_has_it(workload, rules):
    assert broken(clean(A, 11, 12), faults_ended=10, workloads={workload}) == rules
