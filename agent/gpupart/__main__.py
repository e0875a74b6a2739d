"""gpupart as a process."""

import gc


def run() -> None:
    # Nearly all that a command allocates is its code, which stays. Looking for cycles in that, as it loads and again
    # at the exit, is a sixth of a boot's own time.
    gc.set_threshold(50_000)
    from gpupart.cli import main

    try:
        main(prog_name="gpupart")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
