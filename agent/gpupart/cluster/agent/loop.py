"""`gpupart agent`: gather the facts, decide, write the decision on the Node, and only then act on it."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gpupart.cluster.agent import hostlink, neighbours, publish
from gpupart.cluster.agent.changing import POLL_SECONDS
from gpupart.cluster.agent.decision import Apply, Attempt, Decision, Evict, Facts
from gpupart.cluster.agent.evictions import evict
from gpupart.cluster.agent.fence import KMM_API, Fence
from gpupart.cluster.agent.hostlink import HostLink
from gpupart.cluster.agent.monitor import Monitor
from gpupart.cluster.agent.pods import Pod
from gpupart.cluster.agent.sequence import decide
from gpupart.cluster.agent.settings import AgentSettings
from gpupart.cluster.agent.tenants import Allocations, AskKubelet, departing
from gpupart.cluster.agent.view import View
from gpupart.cluster.agent.wish import wish_of
from gpupart.cluster.api import CONFLICT, Api, ApiError, path_of
from gpupart.cluster.events import Event
from gpupart.cluster.node import Node
from gpupart.cluster.report import condition_patch
from gpupart.cluster.wakes import Wakes
from gpupart.cluster.watch import back_off
from gpupart.model.errors import GpupartError
from gpupart.model.result import Result
from gpupart.planning.survey import Order, Survey

_UPGRADE = "the GPU driver is being replaced, so the agent leaves the GPUs alone."


class Agent:
    def __init__(
        self,
        api: Api,
        view: View,
        host: HostLink,
        ask_kubelet: AskKubelet,
        settings: AgentSettings,
        monitor: Monitor,
        log: Callable[[str], None],
    ) -> None:
        self._api, self._view, self._host, self._settings = api, view, host, settings
        self._allocations, self._monitor, self._log = Allocations(ask_kubelet), monitor, log
        self._wakes = Wakes()
        self._has_reported = False
        self._order: Order | None = None
        self._survey = Survey(finding="unasked")
        self._survey_due = self._kmm_due = -math.inf
        self._fence = Fence()
        #: Until the Node has been told.
        self._result: Result | None = None
        self._refused: dict[str, str] = {}

    def stop(self) -> None:
        """After the step in hand. The next agent goes on from the Node."""
        self._wakes.stop()

    def run(self) -> None:
        self._monitor.is_ready = lambda: self._has_reported and self._view.is_current
        self._view.start(self._wakes.wake, self._complain)
        failures = 0
        while not self._wakes.is_stopping:
            self._monitor.expect_back_within(3 * hostlink.MAX_SECONDS)
            try:
                pause = self._step() if self._view.has_listed else self._settings.interval
                failures = 0
            except ApiError as error:
                failures += 1
                pause = back_off(failures)
                if error.status == CONFLICT:  # somebody else wrote to the Node first
                    with suppress(ApiError):
                        self._view.read_node()
                        pause = pause if failures > 3 else 0
                else:
                    self._has_reported = False
                    self._complain(error)
            self._monitor.expect_back_within(pause + 60)
            self._wakes.wait(pause)

    def _step(self) -> float:
        """Returns the seconds until there is more to do, if nothing happens."""
        has_surveyed = self._survey_if_due(self._view.node)
        facts, is_read = self._facts(self._view.node, self._view.pods.items), False
        while True:
            if self._order_for(facts.node) != self._order and not neighbours.is_driver_going(facts.node):
                return 0
            decision = decide(facts)
            if decision.needs_fresh_survey and not has_surveyed:
                self._look(facts.node)
                facts, has_surveyed, is_read = self._facts(self._view.node, self._view.pods.items), True, False
            elif decision.action and not is_read:
                facts, is_read = self._facts(self._view.read_node(), self._view.pods.read_now()), True
            else:
                break
        self._publish(facts, decision)
        self._result, self._has_reported = None, True
        if not self._wakes.is_stopping and self._act(facts.node, decision.action):
            return 0
        return min(self._survey_due - time.monotonic(), (decision.wake_at or math.inf) - time.time())

    def _facts(self, node: Node, pods: list[Pod]) -> Facts:
        return Facts(
            settings=self._settings,
            node=node,
            wish=wish_of(node, self._settings),
            pods=tuple(pods),
            survey=self._survey,
            fence=self._fence,
            now=time.time(),
            result=self._result,
            refused=self._refused,
        )

    def _order_for(self, node: Node) -> Order:
        request = wish_of(node, self._settings).request
        return Order(request=request, texts=self._view.profiles.texts, has_kmm=bool(self._fence.module))

    def _survey_if_due(self, node: Node) -> bool:
        if neighbours.is_driver_going(node):
            if time.monotonic() < self._survey_due and not self._order:
                return True
            self._update_fence(node)  # the upgrade may be waiting for KMM, and KMM for a cordon of ours
            self._survey = Survey(finding="skipped", reason=_UPGRADE, boot_id=self._survey.boot_id or node.boot_id)
            self._order, self._result, self._survey_due = None, None, time.monotonic() + self._settings.interval
            return True
        order = self._order_for(node)
        if order == self._order and time.monotonic() < self._survey_due:
            return False
        if self._order and order.request != self._order.request:
            self._result = None  # it was about the old request
            if order.request and not Attempt.on(node).is_changing:
                self._publish(*publish.acknowledgement(self._facts(node, self._view.pods.items)))
        self._look(node)
        return True

    def _look(self, node: Node) -> None:
        self._update_fence(node)
        pods, fault = self._view.pods.items, ""  # before kubelet is asked, so that it knows of each admitted one
        self._order = replace(self._order_for(node), departing=departing(pods, self._settings.clients))
        try:
            self._order = replace(self._order, allocations=self._allocations.of(pods))
        except GpupartError as error:
            fault = str(error)
        survey = self._host.survey(self._order)
        self._survey = replace(survey, boot_id=survey.boot_id or node.boot_id, why_no_tenants=fault)
        self._monitor.surveyed.set_to_current_time()
        interval = self._settings.interval
        self._survey_due = time.monotonic() + (
            min(interval, POLL_SECONDS) if survey.finding == "deferred" else interval
        )
        self._have_kmm_load(node)

    def _update_fence(self, node: Node) -> None:
        seen = self._survey.inventory.devices
        if seen and not any(each.vendor == "amd" for each in seen):
            return
        try:
            self._fence = Fence.on(node, self._api.items(f"{KMM_API}/modules"))
        except ApiError as error:
            if error.status != 404:  # which is a cluster without KMM
                raise
            self._fence = Fence()

    def _have_kmm_load(self, node: Node) -> None:
        """KMM takes its driver for loaded until its record of the node is deleted.

        Whatever the Node asks for by now: we unloaded the driver, so we owe it.
        """
        if not self._survey.awaits_kmm:
            self._kmm_due = -math.inf
        elif time.monotonic() >= self._kmm_due:
            try:
                self._api.call("DELETE", path_of(f"{KMM_API}/nodemodulesconfigs", node.name))
            except ApiError as error:
                if error.status != 404:
                    raise
            self._kmm_due = time.monotonic() + self._settings.clients.timeout

    def _publish(self, facts: Facts, decision: Decision) -> None:
        standing, node = publish.standing_for(facts, decision), facts.node
        if patch := publish.draft_for(facts, decision, standing).patch():
            node = self._view.patch_node(patch)
            for event in publish.news(facts.node, node):
                self._tell(node, event)
        self._monitor.show(facts, decision, standing, node)
        if patch := condition_patch(node, standing):
            self._view.patch_node(patch, "status")

    def _act(self, node: Node, action: Evict | Apply | None) -> bool:
        """Whether it has learnt something that no watch will tell."""
        if isinstance(action, Apply) and self._order:
            self._result = self._host.apply(replace(self._order, drained=action.drained))
            self._survey_due = -math.inf
            self._monitor.changes.labels(self._result.outcome.value).inc()
            for warning in self._result.warnings:
                self._tell(node, Event("Warning", warning, is_warning=True))
            return True
        earlier, self._refused = self._refused, {}
        if isinstance(action, Evict):
            done = evict(self._api, action)
            self._refused = done.refused
            self._monitor.evictions.inc(len(done.evicted))
            if done.evicted:
                self._tell(node, Event("Evicted", f"evicted {', '.join(map(str, done.evicted))}."))
        return self._refused != earlier

    def _tell(self, node: Node, event: Event) -> None:
        self._log(f"{event.reason}: {event.message}")
        try:
            event.send(
                self._api, {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.raw["metadata"]["uid"]}
            )
        except ApiError as error:  # the Node says it too
            self._complain(error)

    def _complain(self, error: ApiError) -> None:
        self._monitor.api_errors.inc()
        self._log(f"warning: {error}")
