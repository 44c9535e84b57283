PYTHON ?= python3
BIN := .venv/bin
# uv is several times faster, but does not read pip's settings, such as a company's index.
INSTALLER ?= pip

WAYS ?= wheel sdist git conda users
FAST_FOLDERS ?= actions cli cloud core doctor hardware kube monitor profiles ray sizing spec views widgets
# A command to run the checks under once they have installed, such as one that cuts the network.
OFFLINE ?=
# The real controllers that the tests run on.
NEWEST = --kuberay 1.8.0 --kueue
OLDEST = --kuberay 1.5.1
OLD_RAYS ?= 2.46.0 2.52.0
OLD_RAY_TESTS = $(addprefix running/test_,jobs.py stacks.py rayjobs.py report.py) test_rayjob_on_hosts.py

.PHONY: lab demo test test-slow test-all test-install test-oldest test-oldest-fast lint setup setup-tests
.PHONY: test-real test-old-ray setup-real
.PHONY: docs screenshots incident bench bench-hosts bench-masking bench-placement bench-spill
.PHONY: bench-diagnosis bench-logs bench-speed bench-spill-owners

# Installs in the given ways, into a folder that lasts until the recipe's line ends.
install = export KUBERAY_NB_INSTALLS="$$(mktemp -d)" \
	&& trap 'rm -rf "$$KUBERAY_NB_INSTALLS"' EXIT \
	&& $(BIN)/python -m tests.install.build "$$KUBERAY_NB_INSTALLS" $(1)

lab: setup
	$(BIN)/kuberay-nb lab -- $(ARGS)

demo: setup
	$(BIN)/kuberay-nb demo $(ARGS)

test: setup-tests
	$(OFFLINE) $(BIN)/pytest -n 2 --dist loadgroup -m "not slow" $(ARGS)

test-slow: setup-tests
	$(OFFLINE) $(BIN)/pytest -n 2 --dist loadgroup -m "slow and not operator" $(ARGS)

test-real: setup-real
	$(OFFLINE) $(BIN)/pytest -n 2 --dist loadgroup $(NEWEST) -m "operator or kueue" $(ARGS)
	$(OFFLINE) $(BIN)/pytest $(OLDEST) -m scaling $(ARGS)

test-all: WAYS = wheel
test-all: test test-slow test-real test-install

test-install: setup
	$(call install,$(WAYS)) && $(OFFLINE) $(BIN)/pytest tests/install/check_install.py \
		-k "$$(echo $(WAYS) | sed 's/ / or /g')" $(ARGS)

test-oldest: setup
	$(call install,oldest) && $(OFFLINE) $(BIN)/pytest tests/install/check_oldest.py $(ARGS)

test-oldest-fast: .venv/installed
	$(call install,kernel) && $(OFFLINE) "$$KUBERAY_NB_INSTALLS/kernel/bin/pytest" \
		-m "not sandbox and not slow" --ignore tests/widgets/browser \
		$(addprefix tests/,$(FAST_FOLDERS)) $(ARGS)

test-old-ray: setup-tests
	set -e; folder="$$(mktemp -d)"; trap 'rm -rf "$$folder"' EXIT; for version in $(OLD_RAYS); do \
		$(BIN)/uv venv --quiet --python $(BIN)/python "$$folder/$$version"; \
		$(BIN)/uv pip install --quiet --python "$$folder/$$version" "ray[default]==$$version"; \
		KUBERAY_NB_RAY_VERSION=$$version KUBERAY_NB_RAY_PYTHON="$$folder/$$version/bin/python" \
			$(OFFLINE) $(BIN)/pytest $(addprefix tests/api/,$(OLD_RAY_TESTS)) $(ARGS); \
	done

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.dashboard $(ARGS)

bench-hosts: setup
	$(BIN)/python -m benchmarks.hosts $(ARGS)

bench-diagnosis: setup
	$(BIN)/python -m benchmarks.diagnosis $(ARGS)

bench-logs: .venv/installed
	$(BIN)/python -m benchmarks.logs

bench-spill-owners: setup
	$(BIN)/python -m benchmarks.spill_owners $(ARGS)

bench-speed: .venv/installed
	$(BIN)/python -m benchmarks.speed

bench-masking: .venv/installed
	$(BIN)/python -m benchmarks.masking

bench-placement: setup
	$(BIN)/python -m benchmarks.placement

bench-spill: .venv/installed
	nice $(BIN)/python -m benchmarks.spill_calibration $(ARGS)

docs: .venv/installed
	$(BIN)/python -m scripts.make_docs

screenshots: setup
	$(BIN)/python -m scripts.screenshots

incident: setup
	$(BIN)/python scripts/incident/record.py

# Everything but the sandbox works without its programs, so a failed fetch only warns.
setup: .venv/installed
	-$(BIN)/kuberay-nb sandbox fetch

# The tests of Prometheus and Helm run the real ones, and skip without them.
setup-tests: setup
	-$(BIN)/python -m tests.programs

setup-real: setup-tests
	$(BIN)/kuberay-nb sandbox fetch $(NEWEST)
	$(BIN)/kuberay-nb sandbox fetch $(OLDEST)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
ifeq ($(INSTALLER),uv)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable '.[dev]'
else
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
endif
	touch $@
