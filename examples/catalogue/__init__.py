"""A catalogue import behind FastAPI: ids that deduplicate, progress and typed results."""
