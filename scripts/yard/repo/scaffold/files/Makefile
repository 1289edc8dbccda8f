PYTHON ?= python3
BIN := .venv/bin
YARD := $(BIN)/yard
INSTALLED := .venv/.installed-for-this-repo
ENV ?= {environment}
# Such as FLAGS="--sandbox --yes".
FLAGS ?=
# `yard init` links .venv to the environment that it ran in, and that serves until the first `make install`.
READY := $(shell test -L .venv -a -x $(YARD) || echo install)

.PHONY: help install lint test preview up destroy

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z -]+:.*## / {printf "  make %-20s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Lock requirements.txt, keeping the versions that still fit, and install them into .venv

$(INSTALLED): requirements.txt requirements.lock
	@test ! -L .venv -a -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "gpuyard needs Python 3.11 or newer: make PYTHON=python3.11")'
	test ! -L .venv || rm .venv
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --disable-pip-version-check $$(grep -o '^uv==[0-9.]*' requirements.lock || echo uv)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate requirements.txt --output-file requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock
	touch $@

lint: $(READY) ## Check the settings of every environment
	$(YARD) check

test: $(READY) ## Test your own rules, and preview ENV in the sandbox under all policy packs
	for pack in $(sort $(dir $(wildcard policies/*/test_*.py))); do $(BIN)/python -m unittest discover $$pack || exit 1; done
	$(YARD) preview $(ENV) --sandbox; status=$$?; $(YARD) sandbox stop; exit $$status

preview up destroy: $(READY) ## Run that command on ENV, or on its PROJECT
	$(YARD) $@ $(ENV) $(PROJECT) $(FLAGS)
