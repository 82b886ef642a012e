"""The web page: a thin adapter over the service. `site` is the place to start reading."""
