"""What a selector says that it reads, and the verdicts that it keeps by those values."""

import random
from types import SimpleNamespace

import pytest

from scheduler.plugins.dynamic_resources.cel.selector import (
    Read,
    Selector,
    selector_for,
    value_read,
)


def device(attributes=(), capacity=(), driver="a", shared=False):
    return SimpleNamespace(
        driver=driver,
        attributes=dict(attributes),
        capacity=dict(capacity),
        allow_multiple_allocations=shared,
    )


READS = {
    "true": "",
    "device.driver == 'a' && device.allowMultipleAllocations": "allowMultipleAllocations driver",
    "device.attributes['a'].x == device.attributes.b['y']": "attributes:a/x attributes:b/y",
    "has(device.capacity['a'].x) || 'y' in device.capacity['a']": "capacity:a/x capacity:a/y",
    "device.attributes[?'a'].?x.orValue(true)": "attributes:a/x",
    "cel.bind(g, device.attributes['a'], g.x && g.y)": "attributes:a/x attributes:a/y",
    "cel.bind(d, device, cel.bind(g, d.attributes['a'], g.x))": "attributes:a/x",
    "cel.bind(g, device.attributes['a'], [{'y': true}].all(g, g.y) && g.x)": "attributes:a/x",
    "device.attributes[device.driver].x": "attributes driver",
    "device.attributes['a'].x && size(device.attributes['a']) == 1": "attributes",
    "'a' in device.capacity": "capacity",
}


@pytest.mark.parametrize(("expression", "reads"), READS.items(), ids=READS)
def test_reads(expression, reads):
    assert " ".join(":".join(filter(None, read)) for read in Selector(expression).reads) == reads


def test_very_many_reads_become_one():
    expression = " || ".join(f"has(device.attributes.a.x{i})" for i in range(100))
    assert Selector(expression).reads == (Read("attributes", ""),)


def random_device(rng):
    values = [("int", 1), ("bool", True), ("string", "a"), ("string", "x"), ("version", "1.0.0")]
    names = ["a/x", "a/y", "b/x", "b/y"]
    return device(
        {name: rng.choice(values) for name in names if rng.random() < 0.7},
        {name: rng.choice([1000, 2000]) for name in names if rng.random() < 0.7},
        rng.choice("ab"),
        rng.random() < 0.5,
    )


GRAMMAR = {
    "TEST": [
        *[
            "VALUE == VALUE",
            "has(DOMAIN.x)",
            "NAME in DOMAIN",
            "KEY in SECTION",
            "DOMAIN == DOMAIN",
        ],
        *["(TEST || TEST)", "!(TEST)", "size(SECTION) == 1", "DOMAIN.size() > 1", "VALUE != 1"],
        *["SECTION.exists(k, TEST)", "DOMAIN.all(k, TEST)", "SECTION.exists(k, g, TEST)"],
        *["cel.bind(g, DOMAIN, TEST)", "cel.bind(s, SECTION, TEST)", "[DOMAIN].all(g, TEST)"],
        *["device.allowMultipleAllocations", "SECTION[?KEY].?y.hasValue()"],
    ],
    "VALUE": ["DOMAIN.x", "DOMAIN.y", "DOMAIN[NAME]", "DOMAIN.?x.orValue(1)", "quantity('1')"],
    "DOMAIN": [
        *["SECTION[KEY]", "SECTION['a']", "SECTION.b", "g", "g", "SECTION[?KEY].value()"],
        *["(TEST ? DOMAIN : g)", "cel.bind(g, DOMAIN, g)"],
    ],
    "SECTION": ["device.attributes", "device.capacity", "s"],
    "KEY": ["'a'", "'b'", "device.driver", "k"],
    "NAME": ["'x'", "'y'", "k"],
}


def random_expression(rng):
    text = "cel.bind(s, device.attributes, cel.bind(g, s.a, cel.bind(k, 'x', TEST)))"
    while symbol := next((each for each in GRAMMAR if each in text), None):
        text = text.replace(symbol, rng.choice(GRAMMAR[symbol]), 1)
    return text


def test_what_is_not_read_does_not_change_a_verdict():
    rng = random.Random(1)
    everything = """size(device.attributes) + size(device.capacity) + size(device.driver) > 0
        && [device.allowMultipleAllocations] != []"""
    precise = 0
    for _ in range(400):
        expression = random_expression(rng)
        # One selector sees, and caches by, only what it reads. The other sees the whole device.
        narrow, whole = Selector(expression), Selector(f"{everything} ? {expression} : false")
        by_values = {}
        for each in (random_device(rng) for _ in range(12)):
            verdict = whole.verdict(each)
            if str(verdict).startswith("CEL compile error"):
                break
            values = tuple(value_read(read, each) for read in narrow.reads)
            assert narrow.verdict(each) == by_values.setdefault(values, verdict) == verdict, (
                expression
            )
            precise += isinstance(verdict, bool) and all(read.name for read in narrow.reads)
    assert precise > 200


@pytest.mark.parametrize("name", ["a/x", ""])
def test_true_and_one_are_different_values(name):
    one, true = device({"a/x": ("int", 1)}), device({"a/x": ("bool", True)})
    assert value_read(Read("attributes", name), one) != value_read(Read("attributes", name), true)


def test_devices_that_differ_in_what_is_not_read_share_one_evaluation():
    selector = Selector("device.attributes['a'].numa == 1")
    for i in range(100):
        gpu = device({"a/numa": ("int", i % 2), "a/uuid": ("string", str(i))})
        assert selector.verdict(gpu) is bool(i % 2)
    assert selector.evaluations == 2


def test_old_verdicts_and_selectors_are_dropped():
    selector = selector_for("device.attributes['a'].x == 0")
    assert selector_for(selector.expression) is selector
    for i in [*range(5000), 0]:
        assert selector.verdict(device({"a/x": ("int", i)})) is (i == 0)
    assert selector.evaluations == 5001

    for i in range(300):
        selector_for(str(i))
    assert selector_for(selector.expression) is not selector


@pytest.mark.parametrize(
    ("attribute", "reason"),
    [
        (("strings", "secret"), "attribute a/x: unsupported attribute value"),
        (("version", "secret"), "attribute a/x: not a semantic version"),
        (("string", "secret" * 11), "attribute a/x is longer than 64 bytes"),
        (("string", "secret\0"), "attribute a/x has a character that Berth cannot read"),
        (("string", "secret\ud800"), "attribute a/x has a character that Berth cannot read"),
    ],
    ids=["unknown type", "bad version", "long", "NUL", "surrogate"],
)
def test_an_unreadable_attribute_fails_only_the_selectors_that_read_it(attribute, reason):
    gpu = device({"a/x": attribute, "a/y": ("bool", True)})
    assert Selector("device.attributes.a.y").verdict(gpu) is True
    assert Selector("device.attributes.a.x != 1").verdict(gpu) == f"CEL runtime error: {reason}"
    assert "secret" not in Selector("size(device.attributes.a) > 0").verdict(gpu)
