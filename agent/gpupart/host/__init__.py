"""The engine on one machine: its worker, state, settings and boot."""
