PYTHON ?= python3
BIN := .venv/bin
TENANTRY := $(BIN)/tenantry
KUBECTL := $(TENANTRY) dev exec -- kubectl
IN_PARALLEL := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# Or every Python program that the tests start would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo down test smoke smoke-node smoke-host e2e long node faults faults-node fuzz lint format bench generate chart-files docs clusterctl

# A virtual environment works only where it was made, so a checkout that moved gets a new one.
INSTALLED := .venv/.installed-$(firstword $(shell pwd | cksum))

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tenantry needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(if $(wildcard $@),,--clear) .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	$(TENANTRY) dev up
	$(KUBECTL) apply -f manifests/examples/virtualcluster.yaml
	$(KUBECTL) wait virtualcluster/demo -n default --for condition=Ready --timeout 3m
	$(KUBECTL) apply -f manifests/examples/stacks/jinja2/configuration.yaml
	$(KUBECTL) wait stackconfiguration/webapp -n tenantry-system --for condition=Ready --timeout 1m
	$(KUBECTL) apply -f manifests/examples/stacks/jinja2/instance.yaml
	$(KUBECTL) wait webapp/hello -n default --for condition=Ready --timeout 1m
	@umask 077 && $(TENANTRY) dev exec -- $(TENANTRY) cluster kubeconfig demo -n default > demo.kubeconfig
	@echo
	@echo "The tenant demo is Ready."
	@echo "  Use it:       $(KUBECTL) --kubeconfig demo.kubeconfig get namespaces"
	@echo "  See the host: $(KUBECTL) get virtualclusters"
	@echo "The WebApp hello, an instance of the stack in manifests/examples/stacks/jinja2, is Ready."
	@echo "  Its objects:  $(TENANTRY) dev exec -- $(TENANTRY) stack tree webapp/hello"
	@echo "Stop it all:    make down"

down: install
	$(TENANTRY) dev down

test: install
	$(IN_PARALLEL) -m 'not long'

# One short scenario for every feature. Those on the dev node mostly wait, so the rest run beside them.
smoke: install
	$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory smoke-node smoke-host

smoke-node: install
	$(BIN)/pytest -m smoke tests/e2e

smoke-host: install
	$(BIN)/pytest -m smoke tests/integration tests/faults

e2e: long node

long: install
	$(IN_PARALLEL) -m long

node: install
	$(BIN)/pytest tests/e2e tests/parity

SEED ?= 1

# The seeded tests read FAULTS, SEED, ONLY, BREAK and USERS: docs/development/reliability.md.
# With FAULTS, the seeded test has the machine to itself.
faults: install
	$(if $(FAULTS),$(BIN)/pytest -s -m smoke,$(IN_PARALLEL) -raP) tests/faults

faults-node: install
	$(BIN)/pytest -s tests/e2e/test_faults_on_the_node.py -k every_kind

# CPU-seconds for each test.
BUDGET ?= 10

fuzz: install
	SEED=$(SEED) BUDGET=$(BUDGET) CASE=$(CASE) $(BIN)/pytest -raP tests/fuzz

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

# The CRDs from the models in tenantry.api, then all that is made from the CRDs.
generate: install
	$(BIN)/python -m scripts.crds
	$(MAKE) --no-print-directory chart-files docs

# A test fails when the page is stale.
docs: install
	$(BIN)/python -m scripts.reference

# Helm reads no file outside a chart, so it holds copies, and the syncer's RBAC rules.
# A test fails when they are stale.
chart-files: install
	rm -rf charts/tenantry/files/*
	cp -r manifests/crds manifests/policies charts/tenantry/files/
	$(BIN)/python -m scripts.syncer_rules

# What `clusterctl init` reads.
clusterctl: install
	$(BIN)/python -m scripts.clusterctl dist

bench: install
	$(BIN)/python -m benchmarks.local_tenant
	$(BIN)/python -m benchmarks.day2
	$(BIN)/python -m benchmarks.native_tenant
	$(BIN)/python -m benchmarks.idle_tenant
	$(BIN)/python -m benchmarks.sizing
	$(BIN)/python -m benchmarks.own_nodes
	$(BIN)/python -m benchmarks.syncer
	$(BIN)/python -m benchmarks.large_tenants
	$(BIN)/python -m benchmarks.tunnel
	$(BIN)/python -m benchmarks.stacks
	$(BIN)/python -m benchmarks.replicas
	$(BIN)/python -m benchmarks.handover
	$(BIN)/python -m benchmarks.kubevirt
	$(BIN)/python -m benchmarks.idle
	$(BIN)/python -m benchmarks.scale
