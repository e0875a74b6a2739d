"""Which pods have to leave for a change, and which of them may be made to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpupart.cluster.agent import neighbours
from gpupart.cluster.agent.fence import TAINT, Fence
from gpupart.cluster.agent.pods import Pod
from gpupart.cluster.agent.settings import ClientPolicy, DrainPolicy
from gpupart.model.holder import Place, in_use_by
from gpupart.model.inventory import VENDOR_NAMES, AmdGpu, NvidiaGpu, Vendor
from gpupart.planning.steps import Disruption
from gpupart.planning.survey import Survey


@dataclass(frozen=True)
class Drain:
    workloads: tuple[Pod, ...]
    clients: tuple[Pod, ...]
    #: The workloads that are only waited for, by name, and why.
    awaited: dict[str, str]
    #: What no drain would clear.
    refusals: tuple[str, ...]
    #: Processes whose pod has gone from the API server.
    lingering: tuple[str, ...]
    #: GPU pods that are newer than the survey, or that kubelet has yet to admit. They count as workloads.
    arriving: tuple[Pod, ...]
    #: Why pods have to leave whose own devices might have stayed.
    notes: tuple[str, ...]

    @property
    def waits(self) -> tuple[str, ...]:
        return tuple(f"pod {name} {why}" for name, why in self.awaited.items())


def drain_for(survey: Survey, pods: Iterable[Pod], policy: DrainPolicy, known: ClientPolicy, fence: Fence) -> Drain:
    live = sorted((pod for pod in pods if not pod.is_finished), key=str)
    disrupted = {gpu.vendor for each in survey.disrupts if (gpu := survey.inventory.at(each.gpu))}
    holding, taint = {holder.pod for holder in survey.blockers}, fence.taint or TAINT
    clients = [pod for pod in live if neighbours.is_client(pod, known)]
    sweeps, tenants = _sweeps(survey, disrupted, clients), survey.tenants or {}
    on_gpus = [pod for pod in live if pod.vendors & {*disrupted, *sweeps} and pod not in clients]
    placed = [pod for pod in on_gpus if pod.vendors.isdisjoint(sweeps)]
    spared = [pod for pod in placed if _stays(tenants.get(pod.short_uid, ()), survey)]

    def has_to_leave(pod: Pod) -> bool:
        is_ordinary = pod.owner_kind not in ("DaemonSet", "Node") and fence.keeps_off(pod.tolerations)
        is_swept_up = policy.evict == "all" and bool(disrupted) and is_ordinary
        return is_swept_up or (pod in on_gpus and pod not in spared) or not holding.isdisjoint((str(pod), pod.uid))

    workloads = [pod for pod in live if pod not in clients and has_to_leave(pod)]
    staying = [pod for pod in workloads if not pod.is_leaving]
    waits = {str(pod): why for pod in staying if (why := _why_wait(pod, policy))}
    refusals = [
        *in_use_by(survey.inventory, [holder for holder in survey.blockers if not holder.pod]),
        *(f"pod {pod} {why}" for pod in staying if str(pod) not in waits and (why := _why_not(pod, policy, fence))),
        *(
            f"pod {pod} is a GPU client that tolerates the taint {taint.key}, so it cannot be kept off. "
            "Narrow its tolerations."
            for pod in clients
            if taint.is_tolerated(pod.tolerations) and not neighbours.is_paused_by_label(pod)
        ),
    ]
    present = {name for pod in live for name in (str(pod), pod.uid)}
    return Drain(
        tuple(workloads),
        tuple(clients),
        waits,
        tuple(refusals),
        tuple(f"{holder} still has the GPU." for holder in survey.blockers if holder.pod and holder.pod not in present),
        tuple(pod for pod in placed if pod.short_uid not in tenants and not pod.is_leaving),
        (
            *(
                f"Every {VENDOR_NAMES[vendor]} GPU pod has to leave: {why}."
                for vendor, why in sorted(sweeps.items())
                if any(vendor in pod.vendors for pod in staying)
            ),
            *(
                f"pod {pod} has to leave, since it cannot be told which devices it has."
                for pod in placed
                if tenants.get(pod.short_uid) == () and not pod.is_leaving
            ),
        ),
    )


def _stays(places: Sequence[Place], survey: Survey) -> bool:
    return bool(places) and not any(_reach(each, survey).takes(place) for each in survey.disrupts for place in places)


def _reach(disruption: Disruption, survey: Survey) -> Disruption:
    """To bring back a wide compute instance, a rollback makes all those of its GPU instance anew."""
    gpu = survey.inventory.at(disruption.gpu)
    instances = gpu.instances if isinstance(gpu, NvidiaGpu) else ()
    widths = {(each.start, one.id): one.slices for each in instances for one in each.compute}
    is_wide = any(width > 1 for key, width in widths.items() if key == (disruption.start, disruption.compute))
    return replace(disruption, compute=None) if is_wide else disruption


def _sweeps(survey: Survey, disrupted: set[Vendor], clients: Sequence[Pod]) -> dict[Vendor, str]:
    """The vendors of which no GPU pod can be spared, and why."""
    sweeps: dict[Vendor, str] = {}
    if survey.tenants is None:
        why = survey.why_no_tenants or "the node has not said"
        sweeps |= dict.fromkeys(disrupted, f"it cannot be told which pod has which device, as {why}")
    for each in survey.disrupts:
        if isinstance(gpu := survey.inventory.at(each.gpu), AmdGpu):
            if each.scope == "reset":
                sweeps["amd"] = "a new memory mode reloads the driver"
                break
            if gpu.is_busy_check_host_wide:
                sweeps["amd"] = "on this kernel a process on any GPU blocks the change"
    if any(map(neighbours.serves_workloads, clients)):
        sweeps["nvidia"] = "the MPS control daemon stops, and its clients with it"
    return sweeps


def _why_wait(pod: Pod, policy: DrainPolicy) -> str:
    if pod.owner_kind in ("DaemonSet", "Node"):  # these never finish
        return ""
    if policy.evict == "none":
        return "has to finish by itself, because `evict` is none."
    if policy.max_priority is not None and pod.priority > policy.max_priority:
        return f"has to finish by itself: its priority {pod.priority} is above `maxPriority`."
    return ""


def _why_not(pod: Pod, policy: DrainPolicy, fence: Fence) -> str:
    if pod.owner_kind == "Node":
        return "is a static pod, which cannot be evicted. Take its manifest off the node."
    if pod.daemon_set:
        return (
            f"uses the GPUs and belongs to the DaemonSet {pod.daemon_set}, which a drain skips. "
            "Add that to `clients.daemonSets`, to have it stopped and started again."
        )
    if pod.is_replaceable and not fence.keeps_off(pod.tolerations):
        return (
            "tolerates the cordon and the taint, so its replacement could come straight back. Narrow its tolerations."
        )
    if not pod.is_replaceable and not policy.delete_unmanaged:
        return "has no controller to replace it. Delete it, or set `drain.deleteUnmanaged`."
    if pod.has_empty_dir and not policy.delete_empty_dir_data:
        return "would lose its emptyDir. Delete it, or set `drain.deleteEmptyDirData`."
    return ""
