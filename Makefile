PYTHON ?= python3
BIN := .venv/bin
SEEDS ?= 0:200
EXAMPLES := $(basename $(notdir $(wildcard examples/*.py)))

run_examples = mkdir -p output && cd output && for name in $(1); do \
	echo "== $$name"; ../$(BIN)/python ../examples/$$name.py || exit 1; done

.PHONY: demo gallery test calibrate lint bench bench-members docs check-wheel check-lowest

demo: .venv/installed
	@$(call run_examples,capture_recapture random_effects random_effects_pyro)

gallery: .venv/installed
	@$(call run_examples,$(EXAMPLES))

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

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . output/site
	cp output/site/README.html output/site/index.html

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
