"""What autoscalers and queues need to know of a profile, worked out offline by the planner that the node uses."""
