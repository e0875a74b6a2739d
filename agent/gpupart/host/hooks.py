"""The operator's own programs, run before and after a change."""

from collections.abc import Iterator, Mapping, Sequence

from gpupart.host.session import Session
from gpupart.host.settings import Hook


def run_hooks(session: Session, stage: str, hooks: Sequence[Hook], env: Mapping[str, str]) -> Iterator[str]:
    """Yields a message for each that fails. The rest run only if the caller goes on asking."""
    for hook in hooks:
        session.progress.note(f"running the {stage} hook {hook.command[0]}")
        done = session.machine.run(
            hook.command, hook.timeout, {**env, **dict(hook.env), "GPUPART_HOOK": stage}, hook.workdir
        )
        if not done.ok:
            cause = f"it timed out after {hook.timeout:g} s" if done.code is None else done.complaint
            yield f"the {stage} hook {hook.command[0]} failed: {cause}. Fix it, or take it out."
