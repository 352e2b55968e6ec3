"""What a hint says of each kind of blocker."""

from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.diagnosis import well_known
from scheduler.diagnosis.blockers import Blocker, Undetailed, terms_forbidding
from scheduler.diagnosis.devices.supply import resource_names
from scheduler.diagnosis.hints.context import (
    IF_RIGHT,
    Clause,
    HintContext,
    NodeSet,
    check,
    listed,
    suggesting,
)
from scheduler.diagnosis.hints.devices import device_clause
from scheduler.diagnosis.hints.storage import storage_clause
from scheduler.diagnosis.hints.taints import taint_clause
from scheduler.diagnosis.spelling import correction, key_correction
from scheduler.model.affinity import AffinityTerm, SpreadConstraint
from scheduler.model.amounts import in_bytes, spell_amount
from scheduler.model.node_features import NEEDED_FOR
from scheduler.model.resources import CPU, PODS
from scheduler.model.selectors import NOTHING, Selector
from scheduler.model.topology import domain_word
from scheduler.model.words import spell_requirement
from scheduler.plugins.gang_topology import InAnotherDomain, InNoDomain
from scheduler.plugins.inter_pod_affinity import AntiAffinity, ExistingAntiAffinity, UnmetAffinity
from scheduler.plugins.node_declared_features import UndeclaredFeature
from scheduler.plugins.node_ports import HostPortTaken
from scheduler.plugins.node_resources_fit import Shortage
from scheduler.plugins.node_unschedulable import Cordoned
from scheduler.plugins.pod_topology_spread import MissingSpreadKey, Skew
from scheduler.plugins.quota.facts import ClosedToBorrowers, PastLimit
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.state.label_index import PodQuery

ASK_ABOUT_PLUGIN = "Ask an administrator about that plugin."
_SPREAD = "spec.topologySpreadConstraints"
_DEFAULT_SPREAD = f"Ask an administrator, or give the pod its own {_SPREAD}."
#: Whole cores in round numbers from here on look like millicores that lack their `m`.
_MANY_CORES, _ROUND = 100, 50


def clause_for(context: HintContext, blocker: Blocker, nodes: NodeSet) -> Clause | None:
    """Return what is true of a blocker on some of its nodes, or None if that would add nothing."""
    pods, pod, clause = context.cluster.pods, context.pod, None
    match blocker.fact:
        case Cordoned():
            fact = f"a cordon keeps the pod off {nodes.every}"
            clause = Clause(fact, "Wait for the cordon to be lifted.")
        case UntoleratedTaint():
            clause = taint_clause(context, nodes)
        case UndeclaredFeature(feature):
            fact = f"{NEEDED_FOR[feature]} needs {feature}, which is missing on {nodes.every}"
            clause = Clause(fact, "Do without it, or ask an administrator for newer kubelets.")
        case Shortage(name, amount):
            clause = _shortage(context, name, amount, blocker, nodes)
        case HostPortTaken(port, conflicts):
            fact = f"host port {port.port}/{port.protocol} is taken on {nodes.every}"
            users = (slot for key in conflicts for slot in pods.select_with(key, pod.namespace))
            if user := context.oldest_pod(users, nodes.mask):
                fact += f" (pod {user} uses it)"
            remedy = "Check the containers' hostPort, or wait for the port to come free."
            clause = Clause(fact, remedy)
        case MissingSpreadKey() if context.redact and not pod.spec.spread:
            fact = f"the scheduler's default spread needs a label that is missing on {nodes.every}"
            clause = Clause(fact, _DEFAULT_SPREAD)
        case MissingSpreadKey(key):
            clause = Clause(_no_key(context, "spread", key, nodes), check(_SPREAD))
        case Skew(constraint) if not pod.spec.spread:
            over = "" if context.redact else f" over {constraint.topology_key}"
            fact = f"the scheduler's default spread{over} would exceed its maxSkew on {nodes.every}"
            clause = Clause(fact, _DEFAULT_SPREAD)
        case Skew(constraint):
            remedy = f"Check {_SPREAD}, or wait for room in a domain with fewer such pods."
            clause = Clause(_skew(context, constraint, nodes), remedy)
        case UnmetAffinity(_, key, False):
            fact = _no_key(context, "affinity", key, nodes)
            clause = Clause(fact, check("spec.affinity.podAffinity"))
        case UnmetAffinity(query, key):
            remedy = "Check spec.affinity.podAffinity, and that those pods run."
            clause = Clause(_affinity(context, query, key, nodes), remedy)
        case AntiAffinity(term):
            remedy = f"Check spec.affinity.podAntiAffinity; {IF_RIGHT} more nodes."
            clause = Clause(_anti_affinity(context, term, nodes), remedy)
        case ExistingAntiAffinity():
            remedy = "Check metadata.labels, or wait for those pods to end."
            clause = Clause(_existing_anti_affinity(context, nodes), remedy)
        case InNoDomain(key) if key:
            remedy = f"Check the gang's required topology; {IF_RIGHT} that label on the nodes."
            clause = Clause(_no_key(context, "gang", key, nodes), remedy)
        case InAnotherDomain(key):
            word = domain_word(key)
            fact = f"the pod must join its gang in one {word}, which rules out {nodes.every}"
            clause = Clause(fact, f"Wait for room in that {word}.")
        case PastLimit() as fact_of_limit:
            clause = _past_limit(fact_of_limit, nodes)
        case ClosedToBorrowers(queue):
            fact = f"Queue {queue} starts no borrower on {nodes.any} while a job of its reclaims"
            clause = Clause(fact, "Wait for that job to be bound.")
        case Undetailed(plugin, reason) if plugin:
            clause = Clause(f"plugin {plugin} rules out {nodes.every} ({reason})", ASK_ABOUT_PLUGIN)
    clause = clause or device_clause(context, blocker.fact, nodes)
    return clause or storage_clause(context, blocker.fact, nodes)


def _shortage(
    context: HintContext, name: str, amount: int, blocker: Blocker, nodes: NodeSet
) -> Clause:
    """Return the clause for a resource. It gives no free amount, which would change too often."""
    if name == PODS:
        fact = f"the limit on the number of pods is reached on {nodes.every}"
        return Clause(fact, "Wait for other pods to end.")
    fact = f"the pod requests {spell_amount(name, amount)} {'of ' * in_bytes(name)}{name}, "
    if not blocker.lasting:
        remedy = "Check resources.requests, or wait for other pods to end."
        if context.cluster.team_of(context.pod) and context.framework.teams.goes_first(context.pod):
            remedy = "It is within its Queue's guarantee: wait for room, or tell an administrator."
        return Clause(f"{fact}more than is free on {nodes.any}", remedy)
    resources, remedy = context.cluster.resources, check("resources.requests")
    if not resources[name].allocatable.any():
        known = well_known.RESOURCES if context.redact else resource_names(context.cluster)
        better = correction(name, known)
        return Clause(suggesting(f"the pod requests {name}, which no node offers", better), remedy)
    if not (most := resources[name].allocatable[nodes.mask].max()):
        return Clause(f"the pod requests {name}, which is not offered on {nodes.any}", remedy)
    more = f"more than is allocatable on {nodes.any}"
    if not context.redact:
        more = f"{spell_amount(name, amount - most)} {more} (at most {spell_amount(name, most)})"
    if name == CPU and amount >= 1000 * _MANY_CORES and not amount % (1000 * _ROUND):
        more += f": that is whole cores, and millicores are written {amount // 1000}m"
    return Clause(fact + more, remedy)


def _past_limit(fact: PastLimit, nodes: NodeSet) -> Clause:
    """Return the clause for a Queue's limit. It gives no use, which would change too often."""
    name = fact.resource
    limit = f"Queue {fact.queue}'s limit of {spell_amount(name, fact.limit)} {name}"
    if fact.asked > fact.limit:
        remedy = f"Check resources.requests; {IF_RIGHT} a higher limit."
        return Clause(f"the pod alone needs more than {limit} on {nodes.every}", remedy)
    remedy = "Wait for the Queue's other pods to end, or ask an administrator for a higher limit."
    return Clause(f"{limit} leaves the pod no room on {nodes.any}", remedy)


def _no_key(context: HintContext, rule: str, key: str, nodes: NodeSet) -> str:
    what = "the required topology" if rule == "gang" else "the topologyKey"
    if key in context.cluster.nodes.label_keys:
        return f"{what} of the pod's {rule}, {key}, is missing on {nodes.every}"
    better = key_correction(context.cluster.nodes, key, redact=context.redact)
    return suggesting(f"no node has the label {key}, {what} of the pod's {rule}", better)


def _skew(context: HintContext, constraint: SpreadConstraint, nodes: NodeSet) -> str:
    pod, rule = context.pod, f"the pod's spread over {constraint.topology_key}"
    own = pod.spec.spread

    def fits_with(spread: Iterable[SpreadConstraint]) -> bool:
        spec = replace(pod.spec, spread=tuple(spread))
        return spec != pod.spec and len(context.framework.filter(replace(pod, spec=spec)).rows) > 0

    if fits_with(replace(c, honor_taints=True) for c in own):
        return f"{rule} counts tainted nodes that it cannot use, as nodeTaintsPolicy is not Honor"
    if fits_with(replace(c, honor_node_affinity=True) for c in own):
        return f"{rule} counts nodes that it does not select, as nodeAffinityPolicy is not Honor"
    if fits_with(replace(c, min_domains=1) if c == constraint else c for c in own):
        return f"{rule} has minDomains {constraint.min_domains}, and there are fewer domains"
    return f"{rule} would exceed maxSkew {constraint.max_skew} on {nodes.every}"


def _pods(selector: Selector) -> str:
    labels = listed(map(spell_requirement, selector.requirements))
    return f"pods with {labels}" if labels else "other pods"


def _affinity(context: HintContext, query: PodQuery, key: str, nodes: NodeSet) -> str:
    pod, terms = context.pod, context.pod.spec.pod_affinity.required
    if any(term.selector == NOTHING for term in terms):
        return "a term of the pod's affinity has no labelSelector, so it matches no pod"
    fact = f"the pod's affinity needs {_pods(query.selector)}"
    local = all(t.namespaces == {pod.namespace} and t.namespace_selector == NOTHING for t in terms)
    if local and not context.cluster.pods.count(query).any():
        return f"{fact}, and none is on a node in namespace {pod.namespace}"
    return f"{fact} in the same {key}, which does not hold on {nodes.any}"


def _anti_affinity(context: HintContext, term: AffinityTerm, nodes: NodeSet) -> str:
    namespace, key, name = context.pod.namespace, term.topology_key, ""
    if term.covers(namespace, context.cluster.namespaces.labels(namespace)):
        slots = context.cluster.pods.find(context.in_namespace(term.selector))
        name = context.oldest_pod(slots, nodes.mask, key)
    whom = _pods(term.selector) + (f" (such as {name})" if name else "")
    return f"the pod's anti-affinity to {whom} in the same {key} rules out {nodes.every}"


def _existing_anti_affinity(context: HintContext, nodes: NodeSet) -> str:
    """Return the clause for another pod's rule, which is described only within the namespace."""
    pods, namespace = context.cluster.pods, context.pod.namespace
    found = []
    for placed in terms_forbidding(context.cluster, context.pod, nearby=True):
        key = placed.term.topology_key
        if name := context.oldest_pod(pods.select_with(placed, namespace), nodes.mask, key):
            found.append((name, key))
    if not found:
        return f"other pods' anti-affinity to the pod's labels rules out {nodes.every}"
    name, key = min(found)
    return (
        f"other pods' anti-affinity rules out {nodes.every} "
        f"(pod {name} allows no pod with these labels in its {key})"
    )
