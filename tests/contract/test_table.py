"""The table of stores is complete, so no store can escape the contract."""

import re

import pytest

import crosslock
from support import KINDS, ROOT


def test_every_scheme_of_the_core_is_in_the_table_of_stores():
    dispatch = (ROOT / "core/src/stores/mod.rs").read_text()
    arms = re.findall(r'^\s*((?:\|?\s*"[\w.-]+"\s*)+)=>', dispatch, re.MULTILINE)
    accepted = {scheme for arm in arms for scheme in re.findall(r'"([\w.-]+)"', arm)}
    with pytest.raises(crosslock.ConfigError, match="unknown store") as refusal:
        crosslock.connect("no-such-store://")
    advertised = set(re.split(r", | or ", str(refusal.value).partition("; use ")[2]))

    assert advertised <= accepted
    assert accepted == {scheme for kind in KINDS.values() for scheme in kind.schemes}
