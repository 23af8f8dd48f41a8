"""Objects as the operators and the kubelet write them."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

ZERO = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=20)


def at(seconds):
    return ZERO + timedelta(seconds=seconds)


def stamp(seconds):
    return f"{at(seconds):%FT%TZ}"


def template(gpus=2, **metadata):
    limits = {"nvidia.com/gpu": str(gpus)} if gpus else {}
    containers = [{"name": "main", "image": "train", "resources": {"limits": limits}}]
    return {"metadata": metadata, "spec": {"containers": containers, "restartPolicy": "Never"}}


def thing(api_version, kind, name, spec, owner=None, **metadata):
    metadata = {"name": name, "namespace": "lab", **metadata}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [{**reference, "controller": True}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod(name, owner=None, gpus=2, node="ash", **metadata):
    spec = template(gpus)["spec"] | ({"nodeName": node} if node else {})
    return thing("v1", "Pod", name, spec, owner, **metadata)


def unread_owner(kind, name):
    return {
        "apiVersion": "example.org/v1",
        "kind": kind,
        "metadata": {"name": name, "uid": str(uuid4())},
    }


def _container(state):
    identity = {"name": "main", "image": "train", "imageID": "", "ready": False, "restartCount": 0}
    return [{**identity, "state": {"running": None, "waiting": None, **state}}]


def running(start, ip="127.1.0.1"):
    state = _container({"running": {"startedAt": stamp(start)}})
    return {"phase": "Running", "startTime": stamp(start), "podIP": ip, "containerStatuses": state}


def exited(start, end, code=0, reason="Completed"):
    ending = {
        "exitCode": code,
        "reason": reason,
        "startedAt": stamp(start),
        "finishedAt": stamp(end),
    }
    phase = "Failed" if code else "Succeeded"
    return {
        "phase": phase,
        "startTime": stamp(start),
        "containerStatuses": _container({"terminated": ending}),
    }


def condition(kind, seconds, status="True", **said):
    return {
        "conditions": [
            {"type": kind, "status": status, "lastTransitionTime": stamp(seconds), **said}
        ]
    }
