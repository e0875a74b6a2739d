"""Pure decisions: from a profile and an inventory to a target, and from there to steps."""
