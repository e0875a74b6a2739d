"""Decisions that end a change, or keep one from beginning."""

from collections.abc import Sequence
from dataclasses import replace

from gpupart.cluster.agent.decision import Attempt, Decision, Facts, Holds
from gpupart.cluster.draft import Cordon
from gpupart.cluster.node import UNDO
from gpupart.cluster.report import MAX_REASON, timestamp
from gpupart.model.standing import NodeState

MAX_RETRY_SECONDS = 3600.0
_MAX_LISTED = 8


def rest(facts: Facts, state: NodeState, reason: str, attempt: Attempt) -> Decision:
    """Gives the node back, unless it is unfit for workloads, or may be."""
    is_fit = facts.survey.is_fit
    holds = Holds() if is_fit else keeping_off(facts, "keep" if is_fit is None else "once")
    return Decision(state, reason, attempt.ended(), holds)


def keeping_off(facts: Facts, how: Cordon) -> Holds:
    if facts.fence.can_cordon:
        return Holds(how)
    return Holds(taint=facts.fence.taint if how == "once" or "taint" in facts.node.document(UNDO) else None)


def give_up(facts: Facts, attempt: Attempt, failure: str) -> Decision:
    first = facts.settings.retry
    staying = {pod.short_uid for pod in facts.pods if not pod.is_leaving}
    attempt = replace(
        attempt,
        failures=attempt.failures + 1,
        costly_failures=attempt.costly_failures + (not staying.issuperset(attempt.evicting)),
        failure=failure[: MAX_REASON - 300],
        retry_at=facts.now + min(first * 2 ** min(attempt.failures, 30), max(first, MAX_RETRY_SECONDS)),
    )
    return wait_to_retry(facts, attempt)


def wait_to_retry(facts: Facts, attempt: Attempt) -> Decision:
    reason = f"{attempt.failure}\nThe agent tries again at {timestamp(attempt.retry_at)}."
    return replace(rest(facts, "failed", reason, attempt), wake_at=attempt.retry_at)


def listing(heading: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MAX_LISTED} more."] if len(items) > _MAX_LISTED else []
    return "\n".join([heading, *items[:_MAX_LISTED], *more])
