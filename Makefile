PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
PEER_BIN := .venv-imitation/bin
# .venv's pytest plugins are visible there too, and do not all load on the older stack.
PEER_PYTEST := $(PEER_BIN)/python -m pytest -q --disable-plugin-autoload
# The newest Python, for which only the plain install has wheels. Empty if it is not installed.
NEXT_PYTHON ?= $(shell python3.15 -c 'import sys; print(sys.executable)' 2>/dev/null)
INSTALL := -m pip install --quiet --no-compile --constraint constraints.txt
# With --no-compile, a module is compiled at its first import, which must be allowed to cache the result.
unexport PYTHONDONTWRITEBYTECODE
SITE_PACKAGES := import site; print(site.getsitepackages()[0])

.PHONY: demo test lint test-newest test-imitation test-wheel wheel docs benchmark-setup results

demo: .venv/.plain
	$(BIN)/sb3-maxent demo

# The installs and mypy use one core each, so they overlap with other steps. Two builds of the package must not.
test: wheel
	$(MAKE) --jobs=2 --old-file=wheel .venv-imitation/.installed test-wheel docs lint test-newest
	$(MAKE) test-imitation

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

test-newest: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal

# imitation pins SB3 2.2.1 and Gymnasium 0.29, the oldest that this project supports.
test-imitation: .venv-imitation/.installed
	$(PEER_PYTEST) -p xdist -n auto --dist worksteal tests/integrations/test_imitation.py \
		tests/algorithms/test_callback.py tests/rewards/test_wrappers.py
	$(PEER_PYTEST) tests/test_examples.py -k imitation

wheel:
	rm -rf build dist
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

# The plain install's demo, outside the checkout.
test-wheel: wheel
ifeq ($(NEXT_PYTHON),)
	@echo "Skipping test-wheel: python3.15 is not installed."
else
	$(NEXT_PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/python -m pip uninstall --quiet --yes sb3-maxent
	.venv-wheel/bin/python $(INSTALL) dist/*.whl
	cd / && OMP_NUM_THREADS=1 "$(CURDIR)/.venv-wheel/bin/sb3-maxent" demo --steps 1000
endif

# Box2D is compiled, and needs swig on the PATH without asking for it. The last two pin an older MuJoCo, but run on this one.
benchmark-setup: .venv/.dev
	$(BIN)/python $(INSTALL) swig
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python $(INSTALL) --no-build-isolation box2d-py==2.3.8
	$(BIN)/python $(INSTALL) -e '.[benchmarks]'
	$(BIN)/python $(INSTALL) --no-deps metaworld gymnasium-robotics

# make results DEMOS=DIRECTORY regenerates docs/results.md. Without its options, a suite runs every task, agent and seed.
PUBLISH = $(BIN)/python benchmarks/run.py --demos $(DEMOS) --publish
CLASSIC := Pendulum-v1 CartPole-v1 Acrobot-v1 MountainCar-v0
results: benchmark-setup
	$(PUBLISH) rewards --agents stock --tasks $(CLASSIC) LunarLander-v3 LunarLanderContinuous-v3
	$(PUBLISH) locomotion --agents tuned --tasks HalfCheetah-v5 Hopper-v5
	$(PUBLISH) callback
	$(PUBLISH) peer --seeds 0 1 2 --tasks $(CLASSIC)
	$(PUBLISH) transfer --agents tuned --tasks Pendulum-v1/g=7 Pendulum-v1/g=12
	$(PUBLISH) ablation --seeds 0
	$(PUBLISH) verdicts estimation worlds overheads scaling

.venv/.plain: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.plain
	$(BIN)/python $(INSTALL) -e '.[dev]'
	touch $@

# It sees .venv's packages behind its own, so that torch is installed once and is the same on both sides of a benchmark.
.venv-imitation/.installed: .venv/.dev
	$(PYTHON) -m venv --clear .venv-imitation
	$(BIN)/python -c '$(SITE_PACKAGES)' > "$$($(PEER_BIN)/python -c '$(SITE_PACKAGES)')/shared.pth"
	$(PEER_BIN)/python $(INSTALL) --no-warn-conflicts --group imitation-stack -e '.[test]'
	$(PEER_BIN)/python $(INSTALL) --no-deps imitation==1.0.1
	touch $@
