.PHONY: test-install

test-install: $(READY)  ## Install from a wheel and from git, outside the checkout, and run a job
	$(BIN)/pytest -n 2 tests/install $(ARGS)
