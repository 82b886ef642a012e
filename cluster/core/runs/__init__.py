"""Workflow runs, as pure functions. Read `state`, then `fold`."""
