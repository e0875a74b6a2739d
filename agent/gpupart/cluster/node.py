"""Our labels, annotations, condition and cordon on a Node. Pure: a Node comes in, and patches go out."""

import json
import re
from dataclasses import dataclass
from typing import Any

from gpupart.cluster.api import FIELD_MANAGER, Json
from gpupart.model.codec import encode
from gpupart.model.inventory import Inventory
from gpupart.model.standing import Named, Request, Standing

PROFILE, STATE, APPLIED = "gpupart.io/profile", "gpupart.io/state", "gpupart.io/applied-profile"
STATUS, UNDO, REQUEST, PAUSED = "gpupart.io/status", "gpupart.io/undo", "gpupart.io/request", "gpupart.io/paused"
CONDITION = "GPUPartitionReady"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_MAX_REASON = 2000


@dataclass(frozen=True)
class Node:
    raw: Json

    @property
    def request(self) -> Request | None:
        name, details = self._metadata("labels").get(PROFILE), self._document(REQUEST)
        # A request that names another profile is left over from an earlier label.
        pinned = details.get("hash") if details.get("profile") == name else None
        return Request(name, pinned if isinstance(pinned, str) else None) if name else None

    @property
    def is_paused(self) -> bool:
        return self._metadata("annotations").get(PAUSED, "false").lower() != "false"

    def has_report_of(self, boot_id: str) -> bool:
        return self._document(STATUS).get("boot_id") == boot_id

    def has_other_reporter(self, boot_id: str) -> bool:
        """Whether something that knows more than `sync` has reported on this boot."""
        return self.has_report_of(boot_id) and self._document(STATUS).get("reporter", "sync") != "sync"

    def patch(self, standing: Standing) -> Json | None:
        """None if the Node says it all already. The cordon and our claim to it change together or not at all."""
        unschedulable, undo = self._cordon(standing)
        wanted = {
            "labels": {STATE: standing.state, APPLIED: _label_for(standing.held) if standing.held else None},
            "annotations": {STATUS: _compact(_status(standing)), UNDO: _compact(undo)},
        }
        metadata = {
            part: changed
            for part, values in wanted.items()
            if (changed := {key: value for key, value in values.items() if self._metadata(part).get(key) != value})
        }
        spec = {"spec": {"unschedulable": unschedulable or None}} if unschedulable != self._is_cordoned else {}
        if not metadata and not spec:
            return None
        return {"metadata": metadata | {"resourceVersion": self.raw["metadata"]["resourceVersion"]}} | spec

    def condition_patch(self, standing: Standing, now: str) -> Json | None:
        conditions = self.raw.get("status", {}).get("conditions") or []
        old: Json = next((each for each in conditions if each.get("type") == CONDITION), {})
        if standing.state is None:
            return {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}} if old else None
        new = {
            "type": CONDITION,
            "status": str(standing.state == "applied"),
            "reason": standing.state.title().replace("-", ""),
            "message": standing.reason[:_MAX_REASON],
        }
        if new.items() <= old.items():
            return None
        since = old.get("lastTransitionTime", now) if old.get("status") == new["status"] else now
        return {"status": {"conditions": [new | {"lastHeartbeatTime": now, "lastTransitionTime": since}]}}

    @property
    def _is_cordoned(self) -> bool:
        return bool(self.raw.get("spec", {}).get("unschedulable"))

    def _cordon(self, standing: Standing) -> tuple[bool, Json]:
        """Whether the node should be unschedulable, and what we then have to undo."""
        undo = self._document(UNDO)
        is_ours = undo.pop("cordon", None) is True and self._is_cordoned and not self._is_cordoned_by_another
        is_theirs = self._is_cordoned and not is_ours
        if not self.is_paused and not is_theirs:
            status = self._document(STATUS)
            # Once for each failure, so that an administrator who uncordons the node is not overruled.
            is_news = (status.get("boot_id"), status.get("fit")) != (standing.boot_id, False)
            is_ours = not standing.is_fit and (is_ours or (standing.is_fit is False and is_news))
        return is_ours or is_theirs, undo | ({"cordon": True} if is_ours else {})

    @property
    def _is_cordoned_by_another(self) -> bool:
        """Someone may have lifted our cordon and set their own since we last looked."""
        return any(
            entry.get("manager") != FIELD_MANAGER and "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
            for entry in self.raw["metadata"].get("managedFields", [])
        )

    def _metadata(self, part: str) -> dict[str, str]:
        return self.raw["metadata"].get(part) or {}

    def _document(self, annotation: str) -> Json:
        try:
            document = json.loads(self._metadata("annotations").get(annotation, "{}"))
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}


def _label_for(profile: Named) -> str:
    return profile.name if _LABEL_VALUE.fullmatch(profile.name) else f"custom-{profile.hash}"


def _compact(document: Json) -> str | None:
    return json.dumps(document, sort_keys=True, separators=(",", ":")) if document else None


def _status(standing: Standing) -> Json:
    if standing.state is None:
        return {}
    return {
        "reporter": "sync",
        "boot_id": standing.boot_id,
        "state": standing.state,
        "reason": standing.reason[:_MAX_REASON],
        "fit": standing.is_fit,
        "profile": standing.wanted.name if standing.wanted else None,
        "hash": standing.wanted.hash if standing.wanted else None,
        "inventory": _with_shared_offers(standing.inventory),
    }


def _with_shared_offers(inventory: Inventory) -> Json:
    """Every watcher of Nodes receives this, so what a model offers is listed once, and GPUs point at it."""
    document, offers = encode(inventory), list[Any]()
    for gpu in document["gpus"]:
        if offer := {key: gpu.pop(key) for key in ("profiles", "pairs") if key in gpu}:
            offers += [] if offer in offers else [offer]
            gpu["offer"] = offers.index(offer)
    return {**document, "offers": offers}
