"""What counts as a slip."""

import pytest

from scheduler.advice.likeness import keys_for, slips, typos_for


@pytest.mark.parametrize(
    ("written", "meant", "keystrokes"),
    [
        ("gup", "gpu", 1),
        ("dedicatd", "dedicated", 1),
        ("ddeicatedd", "dedicated", 2),
        ("batch", "gpu", None),
        # A whole table of distances would take hours.
        (f"a{'x' * 100_000}b", f"c{'x' * 100_000}d", 2),
    ],
    ids=["swap", "drop", "two", "another word", "long"],
)
def test_keystrokes_are_counted(written, meant, keystrokes):
    assert slips(written, meant) == keystrokes


def test_the_likeliest_name_comes_first_and_a_series_has_none():
    assert typos_for("sdd", {"hdd", "ssd", "nvme"}) == ["ssd", "hdd"]
    assert typos_for("zone-d", {"zone-a"}) == []


def test_a_key_is_found_under_another_prefix():
    zone = "topology.kubernetes.io/zone"
    assert keys_for("failure-domain.beta.kubernetes.io/zone", {zone, "pool"}) == [zone]
