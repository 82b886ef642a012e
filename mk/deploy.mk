# The image, the chart, and the dashboards and alerts.

DEPLOY_PACKAGES := buildah bubblewrap debootstrap debian-archive-keyring

.PHONY: test-deploy dashboards dashboards-check

# The tests fetch the rest themselves, into ~/.cache/jobcluster. With unshare, no mount outlives them.
test-deploy: $(READY) dashboards-check  ## Test the image, the chart and the monitoring; needs root on Debian
	@test "$$(id -u)" = 0 || { echo "make test-deploy builds and runs images, so it needs root" >&2; exit 1; }
	apt-get -qq update || true  # one unreachable source must not stop the rest; the next line says if it matters
	DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(DEPLOY_PACKAGES)
	unshare --mount $(BIN)/pytest tests/deploy --timeout 900 $(ARGS)

dashboards: $(READY)  ## Regenerate the dashboards and alerts from deploy/monitoring
	$(BIN)/python -m deploy.monitoring

dashboards-check: $(READY)  ## Check deploy/monitoring's types, and that what it generates is current
	$(BIN)/mypy --explicit-package-bases --package deploy.monitoring
	$(BIN)/python -m deploy.monitoring --check
