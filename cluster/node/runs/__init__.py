"""Workflow runs: `Runs` answers callers, and `Folder` moves runs along."""

from cluster.node.runs.desk import Runs

__all__ = ["Runs"]
