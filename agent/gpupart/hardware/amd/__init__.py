"""AMD Instinct partition modes, through sysfs and modprobe, or amdsmi."""
