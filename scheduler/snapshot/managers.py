"""The tools that keep an object as its source says, and would undo a change made by hand."""

from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

_HELM_RELEASE, _HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_ARGO_TRACKING = "argocd.argoproj.io/tracking-id"
#: The annotations that `source_of` reads, which a snapshot therefore keeps.
ANNOTATIONS = (_HELM_RELEASE, _HELM_NAMESPACE, _ARGO_TRACKING)

_FLUX = {"helm.toolkit.fluxcd.io": "HelmRelease", "kustomize.toolkit.fluxcd.io": "Kustomization"}
_INSTANCE = "app.kubernetes.io/instance"


def source_of(document: Json) -> str | None:
    """Return where to change the object, to follow "in". None if no tool is known to manage it.

    Flux and Argo CD come first, since what they install from a chart has Helm's marks too.
    """
    labels, annotations = (dig(document, "metadata", f) or {} for f in ("labels", "annotations"))
    for prefix, kind in _FLUX.items():
        if name := labels.get(f"{prefix}/name"):
            name = _qualified(labels.get(f"{prefix}/namespace"), name)
            return f"the source of the Flux {kind} {name}"
    tracked = annotations.get(_ARGO_TRACKING, "").partition(":")[0]
    if name := tracked or labels.get("argocd.argoproj.io/instance"):
        return f"the source of the Argo CD application {name}"
    if name := annotations.get(_HELM_RELEASE):
        name = _qualified(annotations.get(_HELM_NAMESPACE), name)
        return f"the chart or values of the Helm release {name}"
    if labels.get("app.kubernetes.io/managed-by") == "Helm":
        return f"the chart or values of the Helm release {labels.get(_INSTANCE, 'that made it')}"
    return None


def doubt_about(document: Json) -> str:
    """Return a sentence for an object that may be managed, or else an empty string.

    Before version 3, Argo CD marks its objects only with a label that many others use too.
    """
    name = dig(document, "metadata", "labels", _INSTANCE)
    return f"If {name} is an Argo CD application, change its source instead." if name else ""


def _qualified(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
