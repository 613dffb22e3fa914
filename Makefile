PYTHON ?= python3
BIN := .venv/bin
HOSTS := numpyro pyro
SEEDS ?= 0:200
GALLERY := rare_events capture_recapture case_control rasch \
	poisson_log_rate two_modes random_effects banana learn_subset

SCRIPTS := octane_numpyro partial_credit survey

run_examples = for name in $(1); do for host in $(HOSTS); do \
	$(BIN)/python -m examples.$$name --host $$host || exit 1; done; done

.PHONY: demo gallery test calibrate lint bench bench-members api check-wheel check-lowest

demo: .venv/installed
	@$(call run_examples,capture_recapture random_effects)

gallery: .venv/installed
	@$(call run_examples,$(GALLERY))
	@mkdir -p output
	@for name in $(SCRIPTS); do $(BIN)/python examples/$$name.py --figure output/$$name.png || exit 1; done

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

calibrate: .venv/installed
	$(BIN)/python -m tests.calibration --jobs 2 --seeds $(SEEDS)
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/peers-installed
	$(BIN)/python -m benchmarks $(ROWS)

bench-members: .venv/peers-installed
	$(BIN)/python -m benchmarks --members

api: .venv/installed
	$(BIN)/python -m docs.build_api

check-wheel: .venv/installed
	.ci/check-install requirements-dev.txt

check-lowest: .venv/installed
	.ci/check-install .ci/lowest.txt

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@

.venv/peers-installed: .venv/installed benchmarks/requirements.txt
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	-$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements-git.txt
	-micromamba create --quiet --yes --prefix $(CURDIR)/.venv/boom --file benchmarks/environment.yml
	touch $@
