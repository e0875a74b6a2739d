"""Programs that run inside the virtual machine, on the bundle's Python."""
