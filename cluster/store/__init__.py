"""The store port, its two implementations and the committer. Nothing here knows of jobs."""
