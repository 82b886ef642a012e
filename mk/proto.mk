# The gRPC contract in proto/, and the code generated from it in cluster/_proto/.

# Generated code needs a protobuf at least as new as its generator's, so this version sets every
# user's minimum. Keep it level with the minimums of grpcio and protobuf in pyproject.toml.
GRPCIO_TOOLS := 1.70.0
BUF := buf=1.66
PROTOC_VENV := .tools/protoc-$(GRPCIO_TOOLS)
PYTHON ?= python3

# Generates into the folder $(1). protoc imports by proto package, which is not our Python package.
define generate_proto
	rm -rf build/protoc $(1) && mkdir -p build/protoc $(1)
	$(PROTOC_VENV)/bin/python -m grpc_tools.protoc -Iproto --python_out=build/protoc --pyi_out=build/protoc \
		proto/jobcluster/v1/*.proto
	for file in build/protoc/jobcluster/v1/*; do \
		sed -e 's/^from jobcluster\.v1 import/from cluster._proto import/' \
			-e "s/'jobcluster\.v1\.\([a-z_]*_pb2\)'/'cluster._proto.\1'/" "$$file" > "$(1)/$${file##*/}"; \
	done
	echo '"""Generated from proto/ by `make proto`. Do not edit."""' > $(1)/__init__.py
endef

.PHONY: proto proto-check

proto: $(PROTOC_VENV)/ready  ## Regenerate cluster/_proto from proto/
	$(call generate_proto,cluster/_proto)

proto-check: $(PROTOC_VENV)/ready $(READY)  ## Lint proto/, and check that cluster/_proto matches it
	buf="$$(.venv/bin/python -c 'from cluster.conda import fetch; print(fetch("buf", "$(BUF)"))')" && \
		"$$buf" lint proto && "$$buf" format --diff --exit-code proto
	$(call generate_proto,build/proto)
	diff -r -x __pycache__ build/proto cluster/_proto || { echo "cluster/_proto is stale: run make proto"; exit 1; }

$(PROTOC_VENV)/ready:
	$(PYTHON) -m venv $(PROTOC_VENV)
	$(PROTOC_VENV)/bin/pip install --quiet --disable-pip-version-check --only-binary :all: \
		grpcio-tools==$(GRPCIO_TOOLS) grpcio==$(GRPCIO_TOOLS) protobuf==5.29.6
	touch $@
