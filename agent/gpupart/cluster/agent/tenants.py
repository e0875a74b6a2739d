"""Which pod has which GPU device: as kubelet tells it, and as the Node's status passes it on to the controller."""

from collections.abc import Callable, Iterable
from typing import Any

from gpupart.cluster.agent.pods import Pod
from gpupart.model.codec import decode
from gpupart.model.holder import Place
from gpupart.planning.survey import Tenants

AskKubelet = Callable[[], dict[str, set[str]]]


def allocations(pods: Iterable[Pod], ask_kubelet: AskKubelet) -> dict[str, tuple[str, ...]]:
    """The device ids of each GPU pod that kubelet has admitted. `pods` have to be from before it is asked.

    There are none for a pod of which it lists too few: it leaves out what only an init container has.
    """
    live = [pod for pod in pods if pod.vendors and not pod.is_finished]
    given = ask_kubelet() if live else {}
    return {
        pod.short_uid: tuple(sorted(ids)) if len(ids := given.get(str(pod), ())) >= pod.devices else ()
        for pod in live
        if pod.is_admitted
    }


def as_report(tenants: Tenants | None) -> dict[str, list[str]] | None:
    """Each place as GPU, or GPU/START/COMPUTE, since every watcher of Nodes receives this."""
    if tenants is None:
        return None
    return {
        pod: [each.gpu if each.start is None else f"{each.gpu}/{each.start}/{each.compute}" for each in places]
        for pod, places in tenants.items()
    }


def from_report(document: Any) -> Tenants | None:
    def place(text: str) -> Place:
        gpu, *numbers = text.split("/")
        start, compute = map(int, numbers) if numbers else (None, None)
        return Place(gpu=gpu, start=start, compute=compute)

    try:
        return {pod: tuple(map(place, places)) for pod, places in decode(dict[str, list[str]], document).items()}
    except ValueError:
        return None
