import random
from collections import Counter
from dataclasses import replace

import pytest

from tenantry.api.lease import SHARES, Entry, Table, annotation_of, share_of
from tenantry.kube.objects import Key

STAMP = "2030-01-01T00:00:00.000000Z"


def joined(table, name, profile="new"):
    return table.having(Entry(identity=name, seconds=15, profile=profile))


def settled(table):
    for _ in range(3):
        for name in table.entries:
            table = table.balanced(name, ())
    return table


def of_three():
    table = Table(profile="new")
    for name in "abc":
        table = settled(joined(table, name))
    return table


def holders(table):
    return {share: name for name, entry in table.entries.items() for share in entry.shares}


def test_the_hash_is_the_one_that_other_releases_use():
    keys = Key("default", "demo"), Key("", "demo"), Key("team", "ü")
    assert [share_of(key) for key in keys] == [38, 43, 87]


def test_similar_names_spread_evenly():
    by_share = holders(of_three())
    counts = Counter(by_share[share_of(Key("shop", f"site-{n}"))] for n in range(3000))
    assert max(counts.values()) < 0.36 * 3000


def test_a_new_replica_moves_only_its_own_part():
    table = settled(joined(Table(profile="new"), "0"))
    for number in range(1, 14):
        before, table = holders(table), settled(joined(table, str(number)))
        assert {name for s, name in holders(table).items() if before[s] != name} == {str(number)}
        sizes = [len(entry.shares) for entry in table.entries.values()]
        assert sum(sizes) == SHARES
        assert max(sizes) - min(sizes) <= 1


def test_one_that_leaves_moves_only_its_own_part():
    before = holders(table := of_three())
    after = holders(settled(table.without(["b"])))
    assert {before[share] for share in range(SHARES) if before[share] != after[share]} == {"b"}


@pytest.mark.parametrize("seed", range(10))
def test_no_share_has_two_users_whoever_moves_when(seed):
    rng, table, in_use = random.Random(seed), Table(profile="new"), {}
    for step in range(300):
        name = rng.choice([*in_use, str(step)])
        if name not in in_use:
            table, in_use[name] = joined(table, name), frozenset()
        elif (choice := rng.random()) < 0.25 and len(in_use) > 1:
            table = table.without([name])
            del in_use[name]
        elif choice < 0.7:
            table = table.balanced(name, in_use[name])
        else:
            in_use[name] = table.to_serve(name)
        assert all(used <= set(table.entries[user].shares) for user, used in in_use.items())
        assert len(holders(table)) == sum(len(entry.shares) for entry in table.entries.values())
        assert table.leader in in_use
    assert not settled(table).free


def test_an_upgrade_changes_over_once():
    table = replace(of_three(), profile="new")
    for old, newer in ("ax", "by"):
        table = settled(joined(table, newer, "newer").without([old]))
        assert set(holders(table).values()) <= {"b", "c"}
        assert table.leader in "bc"
    table = settled(table.without(["c"]))
    assert (table.leader, holders(table)) == ("x", {})
    assert Counter(holders(settled(replace(table, profile="newer"))).values()) == {"x": 60, "y": 60}


def test_it_is_read_back_as_written_and_leaves_others_annotations():
    lease = {"metadata": {"annotations": {"example.com/a": "b"}}}
    lease = (table := of_three()).written_on(lease, STAMP)
    assert Table.of(lease) == table
    assert lease["spec"]["leaseDurationSeconds"] == 15
    lease = table.without("abc").written_on(lease, STAMP)
    assert Table.of(lease) == Table()
    assert lease["metadata"]["annotations"]["example.com/a"] == "b"


def test_what_a_later_release_adds_to_its_entry_is_kept():
    text = '{"identity": "z", "seconds": 1, "later": 2}'
    lease = {"metadata": {"annotations": {annotation_of("z"): text}}}
    lease = joined(Table.of(lease), "a").written_on(lease, STAMP)
    assert '"later":2' in lease["metadata"]["annotations"][annotation_of("z")]
