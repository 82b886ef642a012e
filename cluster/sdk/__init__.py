"""What users write: apps, tasks, calls and workflows."""
