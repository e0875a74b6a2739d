"""Which pods lose a GPU device in a change, or might."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpupart.cluster.agent import neighbours
from gpupart.cluster.agent.pods import Pod
from gpupart.model.holder import Place
from gpupart.model.inventory import VENDOR_NAMES, AmdGpu, NvidiaGpu, Vendor
from gpupart.planning.steps import Disruption
from gpupart.planning.survey import Survey


@dataclass(frozen=True)
class Displaced:
    pods: tuple[Pod, ...]
    #: Those of them that are newer than the survey, or that kubelet has yet to admit, and so may yet stay.
    arriving: tuple[Pod, ...]
    #: Why pods have to leave whose own devices might have stayed.
    notes: tuple[str, ...]


def displaced_by(survey: Survey, pods: Sequence[Pod], clients: Sequence[Pod]) -> Displaced:
    disrupted = {gpu.vendor for each in survey.disrupts if (gpu := survey.inventory.at(each.gpu))}
    sweeps, tenants = _sweeps(survey, disrupted, clients), survey.tenants or {}
    swept = [pod for pod in pods if not pod.vendors.isdisjoint(sweeps)]
    others = (pod for pod in pods if pod.vendors & disrupted and pod not in swept)
    hit = [pod for pod in others if not _stays(tenants.get(pod.short_uid, ()), survey)]
    running = [pod for pod in hit if not pod.is_leaving]
    notes = [
        f"Every {VENDOR_NAMES[vendor]} GPU pod has to leave: {why}."
        for vendor, why in sorted(sweeps.items())
        if any(vendor in pod.vendors and not pod.is_leaving for pod in swept)
    ]
    untold = (pod for pod in running if tenants.get(pod.short_uid) == ())
    notes += (f"pod {pod} has to leave, since it cannot be told which devices it has." for pod in untold)
    return Displaced((*swept, *hit), tuple(pod for pod in running if pod.short_uid not in tenants), tuple(notes))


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
