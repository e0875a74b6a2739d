"""The agent's only way to the hardware: gpupart's own command line, run on the host, with JSON both ways."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gpupart.model.codec import decode, encode
from gpupart.model.errors import GpupartError, Outcome
from gpupart.model.result import Result
from gpupart.planning.survey import Order, Survey

T = TypeVar("T")

#: A backstop: the command bounds every step itself.
MAX_SECONDS = 7200.0


@dataclass(frozen=True)
class HostLink:
    #: Runs gpupart on the host.
    command: Sequence[str]
    environment: Mapping[str, str]
    #: Puts there what the command needs, and returns warnings. Raises if it could not run.
    prepare: Callable[[], Sequence[str]] = tuple

    def survey(self, order: Order) -> Survey:
        try:
            warnings = self.prepare()
            survey = self._ask("survey", order, Survey)
        except GpupartError as error:
            return Survey(finding="failed", reason=str(error), is_fit=None)
        return replace(survey, warnings=(*survey.warnings, *warnings))

    def apply(self, order: Order) -> Result:
        try:
            return self._ask("apply", order, Result)
        except GpupartError as error:
            return Result(outcome=Outcome.FAILED, reason=str(error), command="agent")

    def _ask(self, verb: str, order: Order, answer: type[T]) -> T:
        # Labels and ConfigMaps travel on standard input only. Progress goes straight to the pod's log.
        command = [*self.command, "for-agent", verb]
        try:
            done = subprocess.run(
                command,
                input=json.dumps(encode(order)).encode(),
                stdout=subprocess.PIPE,
                env=self.environment,
                timeout=MAX_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GpupartError(f"cannot run gpupart on the host: {error}.") from None
        try:
            return decode(answer, json.loads(done.stdout))
        except ValueError:
            ending = f"signal {-done.returncode}" if done.returncode < 0 else f"exit status {done.returncode}"
            raise GpupartError(
                f"gpupart ended on the host with {ending}, and no answer. See the agent's log. The pod has to be "
                "privileged, and `host.prefix` on a file system that allows programs."
            ) from None
