"""The names of systemd services that gpupart may be told to stop."""

import re

from gpupart.model.errors import BadInput
from gpupart.model.wording import quote

#: The units that run a kubelet: kubeadm and most clouds, k3s, RKE2, MicroK8s and k0s.
KUBELET_UNITS = (
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "snap.microk8s.daemon-kubelite.service",
    "k0sworker.service",
    "k0scontroller.service",
)


def parse_service(text: str) -> str:
    name = text.strip().removesuffix(".service") + ".service"
    if not re.fullmatch(r"\w[\w:.@\\-]{0,240}\.service", name, re.ASCII):
        raise BadInput(f"{quote(text)} is not the name of a systemd service. Write it like nvidia-dcgm.service.")
    if name in KUBELET_UNITS:
        raise BadInput(f"{name} runs kubelet, which gpupart never stops. Take it off the list.")
    return name
