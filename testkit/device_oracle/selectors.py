"""CEL selectors, with no more of Kubernetes' library than comparisons of amounts and versions.

A quantity is a double, and a version is bytes that sort as its three numbers do.
"""

import functools
import re

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings
from kubernetes.utils import parse_quantity

_T = cel.Type


class UndecidableError(Exception):
    """The attempt must end in `SchedulerError`: a selector fails, or a claim is too large."""


def selected(selectors, driver, device):
    """Return whether the device passes all the selectors, which are tried in order."""
    return all(_holds(each["cel"]["expression"], driver, device) for each in selectors or ())


def _holds(expression, driver, device):
    def by_domain(entries, convert):
        domains = {domain: {} for domain in re.findall(r"""\[['"](.+?)['"]\]""", expression)}
        for key, value in entries.items():
            domain, _, name = key.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = convert(value)
        return domains

    variable = {
        "driver": driver,
        "allowMultipleAllocations": device.get("allowMultipleAllocations", False),
        "attributes": by_domain(device.get("attributes", {}), _attribute),
        "capacity": by_domain(device.get("capacity", {}), lambda each: _quantity(each["value"])),
    }
    verdict = _compile(expression).eval(data={"device": variable})
    if verdict.type() != _T.BOOL:
        raise UndecidableError(f"{expression} on {device['name']}: {verdict.value()}")
    return verdict.value()


def _attribute(attribute):
    ((kind, value),) = attribute.items()
    return _version(value) if kind == "version" else value


def _quantity(text):
    return float(parse_quantity(text))


def _version(text):
    return b".".join(number.encode().zfill(20) for number in re.findall(r"\d+", text)[:3])


@functools.cache
def _compile(expression):
    return _environment().compile(expression)


@functools.cache
def _environment():
    def function(name, result, impl, *signatures, member=True):
        overloads = [
            cel.Overload(f"{name}{index}", result, each, is_member=member, impl=impl)
            for index, each in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    pairs = [_T.DOUBLE, _T.DOUBLE], [_T.BYTES, _T.BYTES]
    return cel.NewEnv(
        variables={"device": _T.Map(_T.STRING, _T.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[
            function("quantity", _T.DOUBLE, _quantity, [_T.STRING], member=False),
            function("semver", _T.BYTES, _version, [_T.STRING], member=False),
            function("compareTo", _T.INT, lambda a, b: (a > b) - (a < b), *pairs),
            function("isGreaterThan", _T.BOOL, lambda a, b: a > b, *pairs),
            function("isLessThan", _T.BOOL, lambda a, b: a < b, *pairs),
            function("major", _T.INT, lambda version: int(version[:20]), [_T.BYTES]),
        ],
    )
