"""Verdicts of device selectors, from tables that are also held equal to kube-scheduler's."""

from types import SimpleNamespace

import pytest

from scheduler.model.quantity import parse_milli
from scheduler.plugins.dynamic_resources.cel.selector import Selector
from scheduler.sandbox import binaries
from testkit import devices as d
from testkit import manifests as m
from testkit.cluster import condition, eventually

ATTRIBUTES = {
    "gpu.nvidia.com/type": ("string", "gpu"),
    "gpu.nvidia.com/name": ("string", "NVIDIA A100-SXM4-80GB"),
    "gpu.nvidia.com/index": ("int", 3),
    "gpu.nvidia.com/ecc": ("bool", True),
    "gpu.nvidia.com/cuda": ("version", "12.4.1-rc.2+b7"),
    "pci.io/root": ("string", "pci0000:00"),
}
CAPACITY = {"gpu.nvidia.com/memory": "80Gi", "gpu.nvidia.com/share": "1500m"}
DEVICE = SimpleNamespace(
    driver=d.DRIVER,
    attributes=ATTRIBUTES,
    capacity={name: parse_milli(amount) for name, amount in CAPACITY.items()},
    allow_multiple_allocations=False,
)


def spelt(expression):
    """The expression with `$` and `#` for the driver's attributes and capacities."""
    expression = expression.replace("$ ", "device.attributes['gpu.nvidia.com'] ")
    expression = expression.replace("$", "device.attributes['gpu.nvidia.com'].")
    return expression.replace("#", "device.capacity['gpu.nvidia.com'].")


def rows(text):
    return text.strip().splitlines()


TRUE = rows(r"""
device.driver == 'gpu.nvidia.com' && $type == 'gpu'
$ecc
$index in [1, 3] && $index % 2 == 1 && $index > 2.5 && $index == 3.0 && 1 < 2.0
$type == 'gpu' || $absent
$absent || $type == 'gpu'
cel.bind(g, $ , g.index == 3 && g['type'] == 'gpu' && has(g.ecc) && 'name' in g)
cel.bind(all, device.attributes, all['absent'].size() == 0 && all['pci.io'].root != '')
cel.bind(device, {'driver': 1}, device.driver == 1)
size(device.attributes) == 2 && size(device.attributes['absent']) == 0 && size($ ) == 5
has(device.attributes.absent) && device.attributes[?'absent'].hasValue() && has(device.driver)
device.attributes['absent'] == {} && device.attributes.all(domain, domain != 'absent')
device.attributes[device.driver].type == 'gpu'
device.attributes[?'pci.io'].?root.orValue('') == 'pci0000:00' && $?absent.orValue(7) == 7
device.attributes[?'pci.io'].root.hasValue() && !device.attributes[?'pci.io'].absent.hasValue()
$?index.optMap(i, i + 1).value() == 4 && [?$?absent].size() == 0
device.attributes.exists(domain, device.attributes[domain].exists(name, name.matches('^ro+t')))
device.attributes.exists(domain, entries, domain == 'pci.io' && has(entries.root))
device.capacity.all(k, device.capacity[k].all(n, device.capacity[k][n].isLessThan(quantity('1Ti'))))
[5, 6].all(i, v, v == i + 5) && [5, 6].existsOne(i, v, i == 1) && {'a': 1}.exists(k, v, v == 1)
[5, 6].transformList(i, v, i * v) == [0, 6] && [5, 6].transformList(i, v, i > 0, v) == [6]
[1, 2, 3].filter(x, x > 1).map(x, x * 2) == [4, 6] && [1, 2].exists_one(x, x == 2)
#memory.compareTo(quantity('40Gi')) >= 0 && #memory == quantity('81920Mi')
#memory.isGreaterThan(quantity('85899345919')) && #memory.isLessThan(quantity('85899345920001m'))
#memory.asInteger() == 85899345920 && #memory.isInteger() && !#share.isInteger()
#share.asApproximateFloat() == 1.5 && #share.asApproximateFloat() > 1
#share.add(quantity('500m')).sub(1) == quantity('1') && #share.add(1).sub(#share) == quantity('1')
sign(#share) == 1 && sign(quantity('-1n')) == -1 && sign(quantity('0')) == 0
quantity('1n').isLessThan(quantity('2n')) && quantity('0.1n') == quantity('1n')
quantity('1e30').isGreaterThan(quantity('1e29')) && !quantity('1e30').isInteger()
quantity('100Ei') == quantity('9223372036854775807') && quantity('1.5Ki') == quantity('1536')
['+1', '.5', '5.', '1E', '1E3', '1e-3', 'Mi', '.', '-'].all(text, isQuantity(text))
['', '1K', '1 ', ' 1', '1e', '1.2.3', '1ki', '1e1.5', 'Ei', '1,3G'].all(text, !isQuantity(text))
$cuda == semver('12.4.1-rc.2') && $cuda.major() == 12 && $cuda.minor() == 4 && $cuda.patch() == 1
$cuda.isLessThan(semver('12.4.1')) && $cuda.isLessThan(semver('12.4.1-rc.10'))
$cuda.isGreaterThan(semver('12.4.1-rc')) && $cuda.isGreaterThan(semver('12.4.1-99'))
$cuda.compareTo(semver('9.10.0')) == 1 && semver('1.0.0-b').compareTo(semver('1.0.0-aa')) == 1
semver('v01.2', true) == semver('1.2.0') && semver('1.0.00-a', true) == semver('1.0.0-a')
['1.0', 'v1.0.0', '01.0.0', '1.0.0-01', '1.0.0-', '1.0.0+', '1.0.0 '].all(text, !isSemver(text))
isSemver('1', true) && !isSemver('1.0-a', true) && !isSemver('', true) && isSemver('1.0.0-0a+01')
$cuda != '12.4.1-rc.2' && $type != $cuda
$cuda in [semver('1.0.0'), semver('12.4.1-rc.2')]
$name.lowerAscii().matches('^.*a100.*') && matches($name, '(?i)sxm\\d') && $name.contains('A100')
$name.find('[0-9]+GB') == '80GB' && $name.find('H100') == '' && 'é1'.find('\\pL') == 'é'
$name.findAll('[0-9]+') == ['100', '4', '80'] && $name.findAll('[0-9]+', 2).size() == 2
'baaac'.findAll('a*') == ['', 'aaa', ''] && 'aa'.findAll('^a') == ['a'] && 'a'.findAll('a', 0) == []
['^H100', 'A100'].exists(pattern, $name.matches(pattern))
$name.split(' ')[0] == 'NVIDIA' && $name.indexOf('A') == 5 && $name.lastIndexOf('A') == 7
$name.substring(7, 11) == 'A100' && 'a-b'.replace('-', '').upperAscii() == 'AB'
''.split('') == [] && 'a,b,c'.split(',', 2) == ['a', 'b,c']
['a'].all(optional, optional.startsWith('a')) && optional.of(1).hasValue()
'%s-%d'.format(['a', 3]) == 'a-3' && string($index) == '3' && int($name.find('[0-9]+')) == 100
[1, 2].sum() == 3 && [1.5, 2.0].sum() == 3.5 && [1u].sum() == 1u && [0].filter(x, false).sum() == 0
[2, 1, 3].min() == 1 && [1.5, 2.5].max() == 2.5 && [1, 1, 2].isSorted() && ![2, 1].isSorted()
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(2) == -1
sets.contains([1, 3], [$index]) && sets.intersects([1], [2, 1]) && sets.equivalent([1, 1], [1])
duration('90s') > duration('1m') && timestamp('2024-05-01T00:00:00Z').getFullYear() == 2024
""")

FALSE = rows(r"""
$type == 'mig'
device.allowMultipleAllocations
$index == '3' || $ecc == 1
$absent && $type == 'mig'
'absent' in device.attributes && device.attributes['absent'].x
has(device.attributes[device.driver + '.absent'].x) || has($absent) || has(#absent)
device.attributes['absent'].exists(name, true)
$type == $cuda
$cuda == null
#memory == quantity('80G')
'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!'.matches('^(a+)+\\z')
sets.contains([1], [1, 2]) || sets.intersects([1], [2]) || sets.equivalent([1, 2], [1])
""")

#: What cannot be evaluated, and the words that Berth's and kube-scheduler's messages share.
ERRORS = {
    "$absent == 1": "no such key: absent",
    "device.attributes['absent'].x": "no such key: x",
    "#absent == quantity('1')": "no such key: absent",
    "$cuda == '12.4.1-rc.2'": "no such overload",
    "$cuda == $type": "no such overload",
    "$cuda >= $cuda": "no such overload",
    "string($cuda) == ''": "no such overload",
    "size($cuda) > 0": "no such overload",
    "dyn(#memory) == $cuda": "no such overload",
    "$type > 1": "no such overload",
    "$type.major() == 1": "no such overload",
    "[$cuda, $cuda].isSorted()": "no such overload",
    "#share.asInteger() == 1": "cannot convert value to integer",
    "1 / ($index - 3) == 1": "division by zero",
    "[9223372036854775807, int($index)].sum() > 0": "integer overflow",
    "quantity($type) == #memory": "",
    "semver($type) == $cuda": "",
    "$name.matches($type + '(')": "",
    "[1].filter(x, x > $index).min() == 0": "",
    "$cuda in ['12.4.1-rc.2']": "",
    "{'a': 1}[?$cuda].hasValue()": "",
    "int($name.substring(6, 7) + '1') == 1": "",
    "$index": "",
}


@pytest.mark.parametrize("expression", TRUE + FALSE)
def test_verdict(expression):
    assert Selector(spelt(expression)).verdict(DEVICE) is (expression in TRUE)


@pytest.mark.parametrize(("expression", "words"), ERRORS.items(), ids=ERRORS)
def test_what_cannot_be_evaluated_is_neither_true_nor_false(expression, words):
    assert Selector(spelt(expression)).verdict(DEVICE).startswith(f"CEL runtime error: {words}")


@pytest.fixture
def ask_kube_scheduler(cluster):
    """Returns, for each list of selectors, whether `DEVICE` passes all, or else the error."""
    if not cluster.plane.version.startswith("1.34."):
        pytest.skip("the tables are those of 1.34")
    command = [
        binaries.server("kube-scheduler"),
        f"--kubeconfig={cluster.plane.kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--feature-gates=DRAConsumableCapacity=true",
    ]
    attributes = {
        name: d.version(value) if kind == "version" else value
        for name, (kind, value) in ATTRIBUTES.items()
    }
    cluster.create(m.node("n1", pods=1000))
    cluster.create(d.device_class())
    cluster.create(d.resource_slice("n1", d.device("gpu", attributes, capacity=CAPACITY)))
    # With admin access, every claim can have the one device.
    labels = {"resource.kubernetes.io/admin-access": "true"}
    cluster.create(m.build_manifest("v1", "Namespace", "cel", None, labels))

    def verdicts():
        found = {}
        for pod in cluster.list("Pod", "cel"):
            scheduled = condition(pod, "PodScheduled")
            assert scheduled
            found[pod["metadata"]["name"]] = (
                scheduled["message"]
                if scheduled.get("reason") == "SchedulerError"
                else scheduled["status"] == "True"
            )
        return found

    def ask(groups):
        for i, group in enumerate(groups):
            request = d.request("gpu", *map(spelt, group), adminAccess=True)
            cluster.create(d.claim(f"c{i}", request, namespace="cel"))
            cluster.create(d.pod(f"p{i}", f"c{i}", namespace="cel", scheduler="default-scheduler"))
        process = cluster.plane.spawn("kube-scheduler", command)
        try:
            found = eventually(verdicts)
        finally:
            process.stop()
        return [found[f"p{i}"] for i in range(len(groups))]

    return ask


def test_the_tables_are_kube_schedulers_verdicts(ask_kube_scheduler):
    # A few claims hold all that should pass, because each pod takes time.
    passing = TRUE + [f"!({expression})" for expression in FALSE]
    groups = [passing[i : i + 8] for i in range(0, len(passing), 8)]
    expected = [*((group, True) for group in groups), (FALSE[:1], False)]
    verdicts = ask_kube_scheduler([group for group, _ in expected] + [[each] for each in ERRORS])

    assert list(zip((group for group, _ in expected), verdicts, strict=False)) == expected
    for (expression, words), verdict in zip(ERRORS.items(), verdicts[len(expected) :], strict=True):
        assert f"CEL runtime error: {words}" in str(verdict), expression
