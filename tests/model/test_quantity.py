import pytest

from scheduler.model.quantity import parse_milli


@pytest.mark.parametrize(
    ("quantity", "milli"),
    [
        ("0", 0),
        ("250m", 250),
        ("1.5", 1500),
        (".5", 500),
        ("2.", 2000),
        (2, 2000),
        (0.1, 100),
        ("1k", 10**6),
        ("1.5Gi", 1500 * 2**30),
        ("1e3", 10**6),
        ("1E3", 10**6),
        ("1E", 10**21),
        ("100u", 1),
        ("1001n", 1),
        ("1e-999999999", 1),
        ("1e999999999", (2**63 - 1) * 1000),
    ],
)
def test_a_quantity_is_exact_and_rounds_up(quantity, milli):
    assert parse_milli(quantity) == milli


@pytest.mark.parametrize("quantity", ["", "Gi", "1GB", "1K", "1 Gi", "1,5", "1e", "٣", "1e3Mi"])
def test_what_is_no_quantity_is_refused_by_name(quantity):
    with pytest.raises(ValueError, match=f"{quantity!r} is not a quantity"):
        parse_milli(quantity)
