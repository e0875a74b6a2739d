"""The controller, which rolls a PartitioningPlan across nodes. The agents do the work; it decides who is next."""
