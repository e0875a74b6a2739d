"""The next step for a node, from the facts alone. Nothing here depends on how the node came to be as it is,
beyond the Attempt that is written on it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from gpupart.cluster.agent import neighbours
from gpupart.cluster.agent.decision import Apply, Attempt, Decision, Evict, Facts, Holds, Phase
from gpupart.cluster.agent.drain import Drain, drain_for
from gpupart.cluster.agent.fence import TAINT
from gpupart.cluster.agent.pods import Pod
from gpupart.cluster.agent.verify import Comparison, compare
from gpupart.cluster.draft import Cordon
from gpupart.cluster.node import PAUSED, REQUEST, UNDO
from gpupart.cluster.report import MAX_REASON, timestamp
from gpupart.model.errors import Impossible, Outcome
from gpupart.model.standing import NodeState
from gpupart.model.wording import quote

#: As kubectl drain does.
POLL_SECONDS = 5.0
MAX_RETRY_SECONDS = 3600.0
_MAX_LISTED = 8


def decide(facts: Facts) -> Decision:
    survey, attempt = facts.survey, _attempt(facts)
    if decision := _stand_down(facts, attempt):
        return decision
    if facts.wish.fault:
        return _rest(facts, "failed", facts.wish.fault, attempt)
    if failure := _failure_of_last_change(facts):
        return _give_up(facts, attempt, failure)
    match survey.finding:
        case "right":
            return _verify(facts, attempt) if survey.is_recorded else _record(facts, attempt)
        case "differs":
            return _change(facts, attempt)
        case "deferred" if survey.awaits_kmm and attempt.is_changing:
            return _await_kmm(facts, attempt.entering("reload", facts.now))
        case "deferred" | "reboot-required":
            # The pod that would bring the driver, or do the reboot, does not tolerate the startup taint.
            decision = _rest(facts, survey.finding, survey.reason, attempt)
            return replace(decision, lifts_startup_taint=not facts.settings.hold_startup_taint)
        case "unasked":
            return Decision(None, survey.reason, Attempt(), Holds(), lifts_startup_taint=True)
    return _rest(facts, "failed", survey.reason, attempt)


def _attempt(facts: Facts) -> Attempt:
    """A new wish or boot starts with no failures and a fresh clock, from whatever the old one holds."""
    attempt, survey = Attempt.on(facts.node), facts.survey
    asked = (survey.boot_id, survey.wanted, facts.wish, facts.settings.clients, facts.settings.verify)
    key = hashlib.sha256(repr(asked).encode()).hexdigest()[:12]
    if attempt.key == key:
        return attempt
    return Attempt(key, attempt.phase, facts.now, attempt.clients) if attempt.is_changing else Attempt(key)


def _stand_down(facts: Facts, attempt: Attempt) -> Decision | None:
    node, survey = facts.node, facts.survey
    state: NodeState | None
    if survey.finding == "skipped":
        state, reason = "pending", survey.reason
    elif survey.finding != "unasked" and (rivals := facts.rivals):
        state, reason = "failed", _lines("gpupart changes nothing beside another partition manager.", rivals)
    elif node.is_paused or neighbours.is_upgrading(node):
        why = f"the annotation {PAUSED} is set" if node.is_paused else "the GPU driver is being upgraded"
        state, reason = _state_as_seen(facts), f"{survey.reason} The agent only reports while {why}."
    else:
        return None
    is_owed_back = attempt.is_changing if survey.finding == "skipped" else survey.is_fit
    holds = Holds() if is_owed_back else _keeping_off(facts, "keep")
    return Decision(state, reason, Attempt(), holds, stands_down=True)


def _state_as_seen(facts: Facts) -> NodeState | None:
    match facts.survey.finding:
        case "right":
            try:
                return "success" if _compare(facts).is_met else "applied"
            except Impossible:
                return "applied"
        case "deferred" | "reboot-required" | "failed" as state:
            return state
    return None if facts.survey.finding == "unasked" else "pending"


def _keeping_off(facts: Facts, how: Cordon) -> Holds:
    if facts.fence.can_cordon:
        return Holds(how)
    return Holds(taint=facts.fence.taint if how == "once" or "taint" in facts.node.document(UNDO) else None)


def _rest(facts: Facts, state: NodeState, reason: str, attempt: Attempt) -> Decision:
    """Gives the node back, unless it is unfit for workloads."""
    holds = Holds() if facts.survey.is_fit else _keeping_off(facts, "once")
    return Decision(state, reason, attempt.entering(None, facts.now), holds)


def _failure_of_last_change(facts: Facts) -> str:
    result, survey = facts.result, facts.survey
    if not result or result.outcome in (Outcome.DEFERRED, Outcome.REBOOT_REQUIRED):
        return ""
    if not result.outcome.is_settled:
        return result.reason + (f"\nRollback: {result.rollback.reason}" if result.rollback else "")
    if survey.finding == "differs" or (survey.finding == "right" and not survey.is_recorded):
        return "something undid the change at once. `gpupart doctor` on the node looks for another manager."
    return ""


def _give_up(facts: Facts, attempt: Attempt, failure: str) -> Decision:
    delay = min(facts.settings.retry * 2 ** min(attempt.failures, 30), max(facts.settings.retry, MAX_RETRY_SECONDS))
    failure = failure[: MAX_REASON - 100]
    return _wait_to_retry(
        facts, replace(attempt, failures=attempt.failures + 1, failure=failure, retry_at=facts.now + delay)
    )


def _wait_to_retry(facts: Facts, attempt: Attempt) -> Decision:
    reason = f"{attempt.failure}\nThe agent tries again at {timestamp(attempt.retry_at)}."
    return replace(_rest(facts, "failed", reason, attempt), wake_at=attempt.retry_at)


def _record(facts: Facts, attempt: Attempt) -> Decision:
    """The hardware is right, and the host has yet to save that, or to finish a change that was cut short."""
    if facts.now < attempt.retry_at:
        return _wait_to_retry(facts, attempt)
    return Decision("applying", f"{facts.survey.reason} Saving that.", attempt, None, Apply())


def _change(facts: Facts, attempt: Attempt) -> Decision:
    survey, settings = facts.survey, facts.settings
    drain = drain_for(survey, facts.pods, facts.wish.drain, settings.clients, facts.fence.taint or TAINT)
    if drain.workloads and not (survey.is_owed or settings.evict_for_drift):
        reason = _lines(
            f"{survey.reason} They have drifted, and mending that would evict pods. Drain the node, or set "
            "`evictForDrift`.",
            [f"pod {pod}" for pod in drain.workloads],
        )
        return replace(_rest(facts, "pending", reason, attempt), is_drifted=True)
    if not attempt.is_changing and facts.now < attempt.retry_at:
        return _wait_to_retry(facts, attempt)
    try:
        expected = _compare(facts).expected if survey.target.is_complete else {}
    except Impossible as error:
        return _rest(facts, "failed", str(error), attempt)
    if refusals := facts.fence.refusals or (() if attempt.is_changing else drain.refusals):
        return _rest(facts, "failed", _lines("the change cannot begin.", refusals), attempt)
    decision = _next_step(facts, attempt, drain)
    is_fresh_needed = decision.needs_fresh_survey or not attempt.is_changing
    return replace(decision, expected=expected, needs_fresh_survey=is_fresh_needed)


def _next_step(facts: Facts, attempt: Attempt, drain: Drain) -> Decision:
    survey = facts.survey
    # Operands stay paused once they are, even if a pod that has just arrived sends us back to draining.
    has_paused = attempt.phase in ("stop", "apply", "reload")
    if drain.workloads or drain.refusals:
        blocked = (*drain.refusals, *drain.waits)
        staying = tuple(pod for pod in drain.workloads if not pod.is_leaving)
        evict = Evict(staying, all_or_none=True) if staying and not blocked else None
        waiting = blocked or _awaited(facts, drain.workloads)
        decision = _wait(facts, attempt, "drain", "draining the node", waiting, has_paused, evict)
        # Only a new survey can tell that a process on the host has gone.
        return replace(decision, needs_fresh_survey=any(not holder.pod for holder in survey.blockers))
    ready = (pod.daemon_set for pod in drain.clients if pod.daemon_set and pod.is_ready)
    attempt = replace(attempt, clients=tuple(sorted({*attempt.clients, *ready})))
    if drain.clients or drain.lingering:
        running = tuple(pod for pod in drain.clients if not pod.is_leaving and not neighbours.is_paused_by_label(pod))
        waiting = _awaited(facts, drain.clients) or drain.lingering
        decision = _wait(
            facts, attempt, "stop", "stopping the GPU clients", waiting, True, Evict(running) if running else None
        )
        return replace(decision, needs_fresh_survey=not drain.clients)
    return Decision(
        "applying",
        f"applying {quote(survey.wanted.name if survey.wanted else '')}.",
        attempt.entering("apply", facts.now),
        _holding(facts, pauses_operands=True),
        Apply(survey.disrupts),
        needs_fresh_survey=True,
    )


def _awaited(facts: Facts, pods: Sequence[Pod]) -> Sequence[str]:
    refused = [f"pod {pod} cannot be evicted: {facts.refused[pod.uid]}" for pod in pods if pod.uid in facts.refused]
    return refused or [f"pod {pod} has yet to end." for pod in pods]


def _holding(facts: Facts, pauses_operands: bool) -> Holds:
    return Holds("on" if facts.fence.can_cordon else "off", facts.fence.taint, pauses_operands, shields=True)


def _wait(
    facts: Facts, attempt: Attempt, phase: Phase, what: str, waiting: Sequence[str], pauses: bool, evict: Evict | None
) -> Decision:
    attempt = attempt.entering(phase, facts.now)
    timeout = facts.wish.drain.timeout if phase == "drain" else facts.settings.clients.timeout
    if facts.now >= attempt.since + timeout:
        return _give_up(facts, attempt, _lines(f"{what} timed out after {timeout:g} s.", waiting))
    wake_at = min(attempt.since + timeout, facts.now + POLL_SECONDS)
    state: NodeState = "deferred" if phase == "reload" else "draining"
    return Decision(state, _lines(f"{what}.", waiting), attempt, _holding(facts, pauses), evict, wake_at=wake_at)


def _await_kmm(facts: Facts, attempt: Attempt) -> Decision:
    return _wait(facts, attempt, "reload", "waiting for KMM to load amdgpu in its new memory mode", (), True, None)


def _compare(facts: Facts, side: str = "allocatable") -> Comparison:
    return compare(facts.survey, facts.settings.verify, facts.wish.expected, facts.node.status.get(side) or {})


def _verify(facts: Facts, attempt: Attempt) -> Decision:
    survey, settings = facts.survey, facts.settings
    try:
        comparison = _compare(facts)
    except Impossible as error:
        return replace(_rest(facts, "failed", str(error), attempt), lifts_startup_taint=not settings.hold_startup_taint)
    if attempt.phase != "unverified":
        attempt = attempt.entering("return" if attempt.is_changing else "verify", facts.now)
    deadline = attempt.since + settings.verify.timeout
    absent = absent_clients(attempt, facts.pods)
    # A client that stays away may have been uninstalled, so it delays a success and does not prevent one.
    if comparison.is_met and (not absent or facts.now >= deadline):
        return _success(facts, comparison)
    if attempt.phase == "unverified" or facts.now >= deadline:
        decision = _unverified(facts, attempt, comparison)
    else:
        awaited = ", ".join(absent) if comparison.is_met else "the device plugin"
        holds = Holds("keep", shields=attempt.is_changing)
        decision = Decision("applied", f"{survey.reason} Waiting for {awaited}.", attempt, holds, wake_at=deadline)
    return replace(decision, expected=comparison.expected, lifts_startup_taint=not settings.hold_startup_taint)


def absent_clients(attempt: Attempt, pods: Sequence[Pod]) -> list[str]:
    return sorted(set(attempt.clients) - {pod.daemon_set for pod in pods if pod.is_ready and not pod.is_leaving})


def _success(facts: Facts, comparison: Comparison) -> Decision:
    survey = facts.survey
    reason = survey.reason
    if comparison.expected:
        reason += f" The node offers {', '.join(f'{n} {name}' for name, n in comparison.expected.items())}."
    if survey.latest_hash and survey.wanted:
        request = f'{{"profile":"{survey.wanted.name}","hash":"{survey.latest_hash}"}}'
        reason += f" The profile has been edited since; to apply that, set the annotation {REQUEST} to {request}."
    # Only now, or their replacements would be rejected too.
    rejected = tuple(pod for pod in facts.pods if pod.is_rejected and pod.is_replaceable and not pod.is_leaving)
    evict = Evict(rejected) if rejected and facts.settings.delete_rejected_pods else None
    return Decision(
        "success", reason, Attempt(), Holds(), evict, lifts_startup_taint=True, expected=comparison.expected
    )


def _unverified(facts: Facts, attempt: Attempt, comparison: Comparison) -> Decision:
    """Clients that no change has restarted may have listed the devices too early, and get one restart.

    Not if the plugin knows every device and calls some unhealthy: a restart would make it forget that.
    """
    is_due = attempt.phase == "verify" and not _compare(facts, "capacity").is_met
    clients = tuple(pod for pod in facts.pods if pod.daemon_set and neighbours.is_client(pod, facts.settings.clients))
    reason = (
        f"{facts.survey.reason} But the node does not offer that after {facts.settings.verify.timeout:g} s.\n"
        f"{comparison}\nCheck the device plugin's log; if these counts are right, set `verify.expectedResources`."
    )
    restart = Evict(clients) if is_due and clients else None
    return Decision("failed", reason, Attempt(attempt.key, "unverified"), Holds(), restart)


def _lines(heading: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MAX_LISTED} more."] if len(items) > _MAX_LISTED else []
    return "\n".join([heading, *items[:_MAX_LISTED], *more])
