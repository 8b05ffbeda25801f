PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NESTED := build/nested
DATA_TESTS := $(patsubst %,tests/real/test_%.py,public_clusters savings simulated_replay marconi100)

.PHONY: install demo test test-real test-slurm test-servers test-data lint bench docs lock

install: $(INSTALLED)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q coldaisle assets pipelines reports
	touch $@

demo: $(INSTALLED)
	$(BIN)/coldaisle demo demo

# Two workers already fill two cores, and OpenMP's waiting threads would slow both.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-real: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m slow
	tests/real/isolated --slurm 24.11 true
	$(MAKE) --jobs 2 --output-sync test-slurm test-servers test-data

# Slurm's tests mostly wait, so they run beside the others, each in a network of its own.
test-slurm: $(INSTALLED)
	tests/real/isolated --slurm 22.05 $(BIN)/pytest tests/real/test_slurm*.py
	tests/real/isolated --slurm 24.11 $(BIN)/pytest tests/real/test_slurm*.py

test-servers: $(INSTALLED)
	tests/real/isolated --slurm 22.05 $(BIN)/pytest tests/real --ignore-glob '*/test_slurm*' \
		$(addprefix --ignore ,$(DATA_TESTS))

# These take the place of Slurm's tests when those have ended.
test-data: $(INSTALLED)
	tests/real/isolated --slurm 22.05 $(BIN)/pytest $(DATA_TESTS)

# mypy and import-linter read a copy in which the outer folders are nested, as they are once installed.
lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf $(NESTED)/coldaisle && mkdir -p $(NESTED) && cp -rp coldaisle $(NESTED)
	cp -rp assets pipelines reports sql $(NESTED)/coldaisle
	cd $(NESTED) && ../../$(BIN)/mypy --config-file ../../pyproject.toml
	cd $(NESTED) && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

bench: $(INSTALLED)
	$(BIN)/python benchmarks/nightly.py
	$(BIN)/python benchmarks/release.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/sacct.py
	$(BIN)/python benchmarks/lookup.py
	$(BIN)/python benchmarks/planted.py
	$(BIN)/python benchmarks/drifts.py
	$(BIN)/python benchmarks/heat.py
	$(BIN)/python benchmarks/watch.py
	$(BIN)/python benchmarks/health.py
	$(BIN)/python benchmarks/racks.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/clocks.py
	$(BIN)/python benchmarks/savings.py
	$(BIN)/python benchmarks/clusters.py
	$(BIN)/python benchmarks/placement.py
	$(BIN)/python benchmarks/placement_speed.py
	tests/real/isolated --slurm 24.11 $(BIN)/python benchmarks/slurm_day.py
	tests/real/isolated --slurm 24.11 $(BIN)/python benchmarks/slurm_speed.py
	$(BIN)/python benchmarks/tradeoffs.py
	$(BIN)/python benchmarks/control.py

docs: $(INSTALLED)
	$(BIN)/python -m coldaisle.core.tables.dictionary data/README.md

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
		--no-annotate --custom-compile-command "make lock" --extra dask --group dev pyproject.toml -o requirements.lock
