"""Expressions that are wrong, unsupported or hostile get a short refusal, and harm nothing."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from scheduler.plugins.dynamic_resources.cel.selector import Selector

TOO_COSTLY = "the expression could take too long to evaluate"
TOO_DEEP = "the expression is nested too deeply"
TOO_LARGE = "the expression has too many terms"
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def device(text="secret"):
    attributes = {"a/x": ("string", text), "a/v": ("version", "1.2.3-secret")}
    return SimpleNamespace(
        driver="a", attributes=attributes, capacity={}, allow_multiple_allocations=False
    )


def repeated(first, step, times, test):
    """An expression that binds `x` to `first`, then to `step` so many times."""
    return f"cel.bind(x, {first}, " + f"cel.bind(x, {step}, " * times + test + ")" * (times + 1)


REFUSED = {
    "empty": ("", "syntax error"),
    "syntax": ("1 +\n+", "syntax error at line 2"),
    "surrogate": ("'\ud800' == ''", "syntax error"),
    "variable": ("devise.driver == ''", "undeclared reference to 'devise'"),
    "field": ("device.drivr == ''", "undefined field 'drivr'"),
    "loop variables": ("[1].all(x, x, true)", "all needs two different variables"),
    "url": ("url('https://a').getHost() == 'a'", "Berth does not support url(_)"),
    "cidr": ("cidr('10.0.0.0/8').containsIP('10.0.0.1')", "Berth does not support cidr(_)"),
    "named format": ("format.uuid().validate('').hasValue()", "undeclared reference to 'format'"),
    "time zone": ("timestamp(0).getHours('UTC') == 0", "Berth does not support getHours(_)"),
    "internal": ("berth_matches('', '')", "Berth does not support berth_matches"),
    "bytes": ("device.attributes.a.v == b'v1.2.3'", "Berth does not support bytes"),
    "message": ("google.protobuf.BoolValue{value: true}", "Berth does not support message"),
    "precision": ("'%.999f'.format([1.0]) == ''", "Berth supports format() only"),
    "device as a value": ("[device][0].driver == ''", "Berth supports `device` only"),
    "section as a value": ("has(dyn(device.attributes).b)", "Berth supports only look-ups"),
    "long": (" " * 10240 + "true", "the expression is longer than 10240 bytes"),
    "parentheses": ("(" * 5000 + "true" + ")" * 5000, TOO_DEEP),
    "chain": ("1" + "+1" * 5000, TOO_DEEP),
    "deep value": (repeated("1", "[[[[x]]]]", 10, "x == x"), TOO_DEEP),
    "terms": ("1 in [" + "1," * 5000 + "]", TOO_LARGE),
    "added terms": ("[" + "[].sum()," * 500 + "] == []", TOO_LARGE),
    "loops": (f"{TEN}.all(x, " * 5 + "true" + ")" * 5, TOO_COSTLY),
    "doubled string": (repeated("'abcdefgh'", "x + x + x + x", 20, "x == ''"), TOO_COSTLY),
    "doubled list": (repeated("[1]", "x + x + x + x", 20, "1 in x"), TOO_COSTLY),
    "shared lists": (repeated("1", "[" + "x," * 30 + "]", 7, "x == x"), TOO_COSTLY),
    "replace": (repeated("device.driver", "x.replace('', x)", 5, "x == ''"), TOO_COSTLY),
    "join": (repeated("device.driver", "x.split('').join(x)", 5, "x == ''"), TOO_COSTLY),
    "range": ("lists.range(1000000000) == []", TOO_COSTLY),
    "computed range": ("lists.range(1 + 1) == []", "Berth supports lists.range only"),
    "map": ("lists.range(5000).map(x, x) == []", TOO_COSTLY),
}


@pytest.mark.parametrize(("expression", "reason"), REFUSED.values(), ids=REFUSED)
def test_refused_without_being_run(expression, reason):
    selector = Selector(expression)
    assert selector.verdict(device()).startswith(f"CEL compile error: {reason}")
    assert (selector.reads, selector.evaluations) == ((), 0)


RUNAWAYS = {
    "repeats": "x.matches('" + "a{0,1000}" * 400 + "')",
    "large program": r"x.matches('\\pL{1000}')",
    "many patterns": "lists.range(300).all(i, !x.matches(string(i)))",
    "swallowed": "lists.range(900).all(i, x.matches('.') || true)",
    "many versions": "lists.range(500).all(i, semver('1.0.0-" + "a." * 50 + "a').major() == 1)",
}


@pytest.mark.parametrize("expression", RUNAWAYS.values(), ids=RUNAWAYS)
def test_what_ran_away_once_is_not_run_again(expression):
    selector = Selector(f"cel.bind(x, device.attributes.a.x, {expression})")
    verdicts = {selector.verdict(device(text)) for text in ("one", "two", "three")}
    assert (verdicts, selector.evaluations) == ({f"CEL runtime error: {TOO_COSTLY}"}, 1)
    assert Selector("'a'.matches('a')").verdict(device()) is True


@pytest.mark.parametrize(
    "expression",
    [
        *["{'a': true}[x]", "int(x) == 1", "'a'.matches(x + '(')", "quantity(x) == v", "x", "v"],
        *["semver(x) == v", "timestamp(x) == v", "{x: 1, x: 2} == {}", "{v: 1} == {}", "[1][x]"],
        *["'%d'.format([x]) == ''", "'%s'.format([v]) == ''", "v + v == v", "[v].sort() == []"],
        *["optional.of(x)", "[optional.none()].sum() == 0", "[0.0 / 0.0, 1.0].min() == 1.0"],
        *[
            "quantity('1e999999999') == v",
            "isQuantity('" + "9" * 5000 + "')",
            "'\\x00'.matches('')",
        ],
    ],
    ids=lambda expression: expression[:40],
)
def test_an_error_is_one_short_line_without_the_devices_values(expression):
    bound = "cel.bind(x, device.attributes.a.x, cel.bind(v, device.attributes.a.v, {}))"
    verdict = Selector(bound.format(expression)).verdict(device())
    assert verdict.startswith("CEL runtime error: ")
    assert verdict.isprintable()
    assert len(verdict) < 100
    assert "secret" not in verdict


@pytest.mark.parametrize(
    "expression",
    [
        "[3, 1, 3].distinct().sort().reverse().slice(0, 1) == [3]",
        "[[1], [2]].flatten() == [1, 2] && ['a', 'b'].join('-') == 'a-b'",
        "['bb', 'a'].sortBy(text, size(text)) == ['a', 'bb'] && lists.range(2) == [0, 1]",
        "type(device.attributes.a.v) == type(semver('1.0.0')) && type(device.driver) == string",
        "type(quantity('1')) != type(semver('1.0.0'))",
        "device.attributes.a.x in [" + "'GPU-00000000-0000'," * 400 + "'secret']",
        "cel.bind(g, device.attributes.a, " + "g.x == 'other' || " * 200 + "true)",
    ],
    ids=lambda expression: expression[:40],
)
def test_large_or_newer_expressions_are_evaluated(expression):
    assert Selector(expression).verdict(device()) is True


def test_the_libraries_are_imported_on_first_use():
    program = f"""
import sys, {Selector.__module__}
assert not {{"cel_expr_python", "re2"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
