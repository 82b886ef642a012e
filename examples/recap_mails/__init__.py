"""Recap mails: checkpoints, retries and hooks."""
