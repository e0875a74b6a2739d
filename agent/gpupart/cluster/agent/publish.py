"""A decision as a patch to the Node, and as Events."""

from collections.abc import Iterator
from dataclasses import replace

from gpupart.cluster.agent import tenants, wish
from gpupart.cluster.agent.decision import ATTEMPT, Attempt, Decision, Facts, Holds
from gpupart.cluster.agent.fence import STARTUP_TAINT
from gpupart.cluster.agent.neighbours import OPERAND_LABELS
from gpupart.cluster.api import Json
from gpupart.cluster.draft import Draft
from gpupart.cluster.events import Event
from gpupart.cluster.node import REQUEST, STATUS, Node, digest_of
from gpupart.cluster.report import camel_case, write_report
from gpupart.model.codec import encode
from gpupart.model.standing import Named, Standing

#: Marks a node whose host has the agent's files. The DaemonSet stays on such nodes, so that a cleanup reaches them.
AGENT_LABEL = "gpupart.io/agent"
_SHIELDS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
_MAX_REJECTED = 20
NOTHING = Standing(state=None, reason="", boot_id="")


def standing_for(facts: Facts, decision: Decision) -> Standing:
    survey, request = facts.survey, facts.wish.request
    # While the hardware changes it holds nothing that a workload could select.
    is_in_flux = decision.attempt.phase in ("apply", "reload") and survey.finding != "right"
    return Standing(
        state=decision.state,
        reason=decision.reason,
        boot_id=survey.boot_id,
        wanted=survey.wanted or (Named(request.profile, request.hash) if request else None),
        held=None if is_in_flux else survey.held,
        is_fit=None if decision.stands_down else survey.is_fit,
        inventory=survey.inventory,
    )


def draft_for(facts: Facts, decision: Decision, standing: Standing) -> Draft:
    draft, attempt = Draft(facts.node), decision.attempt
    if decision.holds:
        _hold(draft, decision.holds, standing.boot_id)
    if decision.lifts_startup_taint and not _awaits_karpenter(facts.node):
        draft.untaint(STARTUP_TAINT)
    draft.write(ATTEMPT, {} if attempt == Attempt(attempt.key) else encode(attempt))
    draft.labels[AGENT_LABEL] = "true"
    write_report(draft, standing, "agent", _details(facts, decision, draft))
    if facts.settings.vendor_labels:
        wish.remember_overruled(draft)
        if not facts.rivals:  # whose labels they are
            wish.write_vendor_states(draft, standing.wanted.name if standing.wanted else None, standing.state)
    return draft


def clean_draft(node: Node, has_vendor_labels: bool, is_host_clean: bool) -> Draft:
    draft = Draft(node)
    _hold(draft, Holds(), "")
    draft.untaint(STARTUP_TAINT)
    write_report(draft, NOTHING, "agent")
    draft.annotations |= {ATTEMPT: None, wish.OVERRULED: None}
    if has_vendor_labels and node.document(STATUS).get("reporter") == "agent":
        wish.write_vendor_states(draft, None, None)
    if is_host_clean:
        draft.labels[AGENT_LABEL] = None
    return draft


def news(before: Node, after: Node) -> Iterator[Event]:
    old, new = before.document(STATUS), after.document(STATUS)
    if new.get("state") and any(old.get(key) != new[key] for key in ("state", "reason", "boot_id")):
        word = "Drifted" if new["drifted"] else camel_case(new["state"])
        yield Event(word, new["reason"], new["drifted"] or new["state"] in ("failed", "reboot-required"))
    known = old.get("rejected_pods")
    if rejected := [name for name in new.get("rejected_pods", ()) if not isinstance(known, list) or name not in known]:
        message = (
            f"kubelet failed {', '.join(rejected)} with UnexpectedAdmissionError. That happens to pods which stay "
            "bound through a reboot, whatever the partitions. Delete them, and drain before a reboot."
        )
        yield Event("PodsRejected", message, is_warning=True)


def _hold(draft: Draft, holds: Holds, boot_id: str) -> None:
    draft.cordon(holds.cordon, boot_id)
    draft.taint(holds.taint)
    draft.pause(OPERAND_LABELS if holds.pauses_operands else ())
    draft.switch_on(_SHIELDS if holds.shields else ())


def _awaits_karpenter(node: Node) -> bool:
    """It copies the pool's startup taints onto a Node as it registers it, and would bring ours back."""
    is_unregistered = any(each["key"] == "karpenter.sh/unregistered" for each in node.taints)
    return is_unregistered or ("karpenter.sh/nodepool" in node.labels and "karpenter.sh/registered" not in node.labels)


def _details(facts: Facts, decision: Decision, draft: Draft) -> Json:
    survey, attempt = facts.survey, decision.attempt
    is_right, why = survey.finding == "right", survey.why_no_tenants
    conditions = {
        "NodeCordoned": draft.is_cordoned,
        "NodeTainted": "taint" in draft.undo,
        "DrainCompleted": is_right or attempt.phase in ("stop", "apply", "reload"),
        "ProfileApplied": is_right,
        "OperatorReady": is_right and "labels" not in draft.undo and not attempt.absent_clients(facts.pods),
        "Verified": decision.state == "success",
    }
    return {
        "conditions": conditions,
        "request": digest_of(facts.node.document(REQUEST)),
        "expected": decision.expected,
        "latest_hash": survey.latest_hash,
        "drifted": decision.is_drifted,
        "failures": attempt.failures,
        "rejected_pods": sorted(str(pod) for pod in facts.pods if pod.is_rejected)[:_MAX_REJECTED],
        "warnings": [*survey.warnings, *([f"a change evicts every GPU pod, as {why}."] if why else [])],
        "tenants": tenants.as_report(survey.tenants),
        "simulated": survey.is_simulated,
    }


def acknowledgement(facts: Facts) -> tuple[Facts, Decision]:
    """For a new label, before the host has been asked: no one should take the old state for the answer."""
    unknown = replace(facts, survey=replace(facts.survey, finding="differs", wanted=None, latest_hash=None))
    return unknown, Decision("pending", "checking the request.", Attempt.on(facts.node), None)
