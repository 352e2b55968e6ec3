"""Names in a claim that no class or device has, and what they were meant to be."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis import well_known
from scheduler.diagnosis.devices.supply import digests, unhurried
from scheduler.diagnosis.spelling import correction
from scheduler.plugins.dynamic_resources.cel.selector import selector_for
from scheduler.plugins.dynamic_resources.claims import ClaimSpec, Request
from scheduler.plugins.dynamic_resources.devices import Device, qualified
from scheduler.plugins.dynamic_resources.matching import Criteria, Mismatch
from scheduler.plugins.dynamic_resources.table import DeviceTable

_LITERAL = re.compile(r"""(['"])([^'"\\\n]{1,64})\1""")
#: An attribute that is compared with a number, or a version, in quotes.
_QUOTED_NUMBER = re.compile(
    r"""(?<!\w)(\w{1,64}(?:['"]\])?)\s{0,8}([=!<>]=|[<>])\s{0,8}(['"])v?(\d{1,18}(?:\.\d{1,9}){0,2})\3"""
)
# All arbitrary. They bound the work for a hint: the names and requests that are looked into, and
# the parts of pools and their devices that are read.
_MOST_NAMES, _MOST_REQUESTS, _MOST_PARTS, _MOST_DEVICES = 8, 4, 128, 2048


class Misspelling(NamedTuple):
    """A name that is written in a claim, and the one that was probably meant."""

    #: Such as "attribute", "domain" or "DeviceClass".
    what: str
    written: str
    meant: str

    def __str__(self) -> str:
        return f'Did you mean the {self.what} "{self.meant}", not "{self.written}"?'

    def corrected(self, spec: ClaimSpec) -> ClaimSpec:
        """Return a claim's spec with the name put right."""
        whole = re.compile(rf"(?<![\w-]){re.escape(self.written)}(?![\w-])")
        if self.what in ("domain", "value"):
            whole = re.compile(rf"""(?<![^'"]){re.escape(self.written)}(?![^'"/])""")

        def fix(text: str) -> str:
            return whole.sub(lambda _: self.meant, text)

        def of_request(request: Request) -> Request:
            if self.what == "DeviceClass":
                wrong = request.device_class == self.written
                return replace(request, device_class=self.meant) if wrong else request
            capacity = tuple((fix(name), amount) for name, amount in request.capacity)
            return replace(request, selectors=tuple(map(fix, request.selectors)), capacity=capacity)

        requests = tuple(tuple(map(of_request, options)) for options in spec.requests)
        constraints = tuple(replace(c, attribute=fix(c.attribute)) for c in spec.constraints)
        return replace(spec, requests=requests, constraints=constraints)


class _Vocabulary(NamedTuple):
    """What the devices of one class have."""

    #: By "attributes" and "capacity", the names with their domains.
    names: dict[str, set[str]]
    #: By an attribute's name, its strings. Under "" are the drivers.
    values: dict[str, set[str]]
    #: By an attribute's name, its type, such as "int".
    types: dict[str, str]


_PUBLIC = _Vocabulary(
    {"attributes": set(well_known.DEVICE_ATTRIBUTES), "capacity": set(well_known.CAPACITIES)},
    {},
    dict.fromkeys(well_known.DEVICE_VERSIONS, "version"),
)


class Speller:
    """Finds misspellings. With `redact` it goes by well-known names alone, whatever there is.

    Unless it is `thorough`, it reads a bounded sample of the devices.
    """

    def __init__(self, table: DeviceTable, *, redact: bool = False, thorough: bool = True) -> None:
        self._table, self._redact, self._thorough = table, redact, thorough
        self._vocabularies: dict[str, _Vocabulary] = {}

    def of_claim(self, spec: ClaimSpec) -> Misspelling | None:
        """Return the first misspelling in a claim's requests or constraints."""
        requests = (each for options in spec.requests for each in options)
        some = islice(requests, None if self._thorough else _MOST_REQUESTS)
        return next(filter(None, (self.of_request(each, spec) for each in some)), None)

    def of_class(self, name: str) -> Misspelling | None:
        """Return the misspelling in the name of a class that does not exist."""
        known: Collection[str] = well_known.DEVICE_CLASSES if self._redact else self._table.classes
        if name in well_known.DEVICE_CLASSES:
            return None
        # The last label of its domain may be wrong, or missing.
        stems = name, name.rpartition(".")[0]
        alike = (c for c in known if (stem := c.rpartition(".")[0]) in stems and "." in stem)
        meant = correction(name, known) or min(alike, default=None)
        return Misspelling("DeviceClass", name, meant) if meant else None

    def of_request(self, request: Request, spec: ClaimSpec | None = None) -> Misspelling | None:
        """Return the first misspelling in a request, or in the constraints of `spec` on it."""
        if request.device_class not in self._table.classes:
            return self.of_class(request.device_class)
        known = self._vocabulary(request.device_class)
        reads = [
            read for each in request.selectors[:_MOST_NAMES] for read in selector_for(each).reads
        ]
        names = [(section, name) for section, name in reads if name]
        covering = (c for c in (spec.constraints if spec else ()) if request.is_among(c.requests))
        names += (("attributes", each.attribute) for each in covering)
        driver = min(known.values.get("", ()), default=well_known.NVIDIA)
        names += (("capacity", qualified(name, driver)) for name, _ in request.capacity)
        unknown = (each for each in names if each[1] not in known.names[each[0]])
        for section, name in islice(unknown, _MOST_NAMES):
            if found := self._of_other_class(request, section, name) or _of_name(
                section, name, known
            ):
                return found
        is_mig = any(name in well_known.MIG_ATTRIBUTES for _, name in names)
        if self._redact and is_mig and request.device_class == well_known.NVIDIA:
            return Misspelling("DeviceClass", well_known.NVIDIA, well_known.MIG)
        if found := _of_comparison(request, [name for _, name in names], known):
            return found
        read = {name for section, name in reads if name or section == "driver"}
        values = set[str]().union(*(known.values.get(name, ()) for name in read))
        domains = {name.partition("/")[0] for name in read}
        literals = (match[2] for each in request.selectors for match in _LITERAL.finditer(each))
        for literal in islice(literals if values else (), _MOST_NAMES):
            if literal not in domains and (
                meant := correction(literal, values) or _unswapped(literal, values)
            ):
                return None if literal in values else Misspelling("value", literal, meant)
        return None

    def _of_other_class(self, request: Request, section: str, name: str) -> Misspelling | None:
        """Return a class whose devices have the attribute or capacity that the request's lack."""
        if self._redact:
            return None
        for other in sorted(self._table.classes)[: None if self._thorough else _MOST_NAMES]:
            if name in self._vocabulary(other).names[section]:
                return Misspelling("DeviceClass", request.device_class, other)
        return None

    def _vocabulary(self, device_class: str) -> _Vocabulary:
        if self._redact:
            return _PUBLIC
        if device_class not in self._vocabularies:
            known = _Vocabulary({"attributes": set(), "capacity": set()}, defaultdict(set), {})
            most = None if self._thorough else _MOST_DEVICES
            for device in islice(self._devices_of(device_class), most):
                known.names["attributes"].update(device.attributes)
                known.names["capacity"].update(device.capacities)
                known.values[""].add(device.driver)
                for name, (kind, value) in device.attributes.items():
                    known.types[name] = kind
                    if kind == "string":
                        known.values[name].add(str(value))
            self._vocabularies[device_class] = known
        return self._vocabularies[device_class]

    def _devices_of(self, device_class: str) -> Iterator[Device]:
        """Yield the devices of a class."""
        table, topology = self._table, self._table.inventory.topology()
        criteria = Criteria(table.classes[device_class].selectors)
        found = np.flatnonzero(digests(table, criteria) & 1)
        step = 1 if self._thorough else 1 + len(found) // _MOST_PARTS
        for part in (topology.parts[position] for position in found[::step].tolist()):
            verdicts = table.matcher.verdicts(criteria, part, topology, unhurried)
            pairs = zip(part.offers, verdicts, strict=True)
            yield from (offer.device for offer, verdict in pairs if verdict is not Mismatch.CLASS)


def _of_comparison(request: Request, names: list[str], known: _Vocabulary) -> Misspelling | None:
    """Return the first comparison of an int or a version with a string, and how to write it."""
    types = {name.partition("/")[2]: known.types.get(name) for name in names}
    matches = (m for each in request.selectors[:_MOST_NAMES] for m in _QUOTED_NUMBER.finditer(each))
    for match in islice(matches, _MOST_NAMES):
        left, operator, quote, number = match.groups()
        kind = types.get(left.rstrip("'\"]"))
        if kind == "int" and number.isdigit():
            return Misspelling("comparison", match[0], f"{left} {operator} {int(number)}")
        if kind == "version":
            version = f"semver({quote}{number}{'.0' * (2 - number.count('.'))}{quote})"
            return Misspelling("comparison", match[0], f"{left}.compareTo({version}) {operator} 0")
    return None


def _unswapped(literal: str, values: Collection[str]) -> str | None:
    """Return a string with two letters swapped back, if only then some value contains it."""
    text = "\n".join(values)
    if len(literal) < 4 or literal in text:
        return None
    places = (i for i in range(len(literal) - 1) if literal[i : i + 2].isalpha())
    swapped = (literal[:i] + literal[i + 1] + literal[i] + literal[i + 2 :] for i in places)
    return next((each for each in swapped if each in text), None)


def _of_name(section: str, name: str, known: _Vocabulary) -> Misspelling | None:
    """Return what is wrong with the name of an attribute or a capacity that no device has."""
    domain, _, short = name.partition("/")
    own = [each.partition("/")[::2] for each in sorted(known.names[section])]
    other = "capacity" if section == "attributes" else "attributes"
    if name in known.names[other]:
        return Misspelling("field", f"device.{section}", f"device.{other}")
    if meant := correction(short, [theirs for within, theirs in own if within == domain]):
        return Misspelling("attribute" if section == "attributes" else section, short, meant)
    domains = [within for within, theirs in own if theirs == short]
    # By well-known names alone, another vendor's `uuid` would pass for NVIDIA's.
    meant = correction(domain, domains) if known is _PUBLIC else next(iter(domains), None)
    return Misspelling("domain", domain, meant) if meant else None
