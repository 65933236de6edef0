"""Running any executable as a task: one process for each point."""
