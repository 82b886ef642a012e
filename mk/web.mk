# The web page in a real browser. Playwright drives the Chromium on PATH, and downloads none of its own.

.PHONY: test-web chromium

test-web: $(READY) chromium  ## Test the web page in Chromium; as root on Debian, it installs that
	$(BIN)/pytest tests/web/browser $(ARGS)

chromium:
	@command -v chromium >/dev/null || { \
		[ "$$(id -u)" = 0 ] && apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; \
	} || { echo "the browser tests need chromium on PATH. On Debian: sudo apt-get install chromium" >&2; exit 1; }
