"""The one source of the dashboards and alerts. `make dashboards` writes them to deploy/ and helm/."""
