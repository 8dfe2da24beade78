# `make demo` and `make test` do all their own set-up, in .venv.

PYTHON ?= python3
BIN := .venv/bin
# pip must not count the packages of a sourced ROS as installed.
PIP := PYTHONPATH= $(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt

# ROS 2 comes from the sourced distribution, or else from community wheels where they exist, or not at all.
HAS_WHEELS := import platform, sys; \
	sys.exit((platform.system(), platform.machine()) != ("Linux", "x86_64") or sys.version_info >= (3, 15))
ROS ?= $(if $(ROS_DISTRO),sourced,$(shell $(PYTHON) -c '$(HAS_WHEELS)' && echo wheels || echo none))

# The pytest plugins of a sourced ROS do not load under a current pytest.
# Most tests keep one core busy, so two files run at a time, on one thread each, in the order of test/conftest.py.
TEST_ENVIRONMENT := PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := -m pytest -p xdist.plugin -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo environment test test-slow test-all test-oldest resolve-aarch64 lint setup

demo: setup
ifeq ($(ROS),none)
	@echo "ROS 2 is not sourced and has no wheels for this machine, so the samples are mapped without it."
	$(BIN)/fisheye3r demo
else
	$(BIN)/python -m fisheye3r_ros.nodes.demo
endif

# For a robot: a virtual environment over the system's packages, which holds only what they lack.
# pip would not know the system's or a vendor's OpenCV for the one that we ask for, so it is not asked.
NEEDED := import importlib.metadata as m, importlib.util as u; \
	print(*(r for r in m.requires("fisheye3r_ros") if not (r.startswith("opencv") and u.find_spec("cv2"))), sep="\n")
environment:
	@test -n "$(VENV)" || { echo "Say where: make environment VENV=~/ws/.venv"; exit 1; }
	$(PYTHON) -m venv --system-site-packages $(VENV)
	$(VENV)/bin/python -m pip install --quiet --upgrade pip
	$(VENV)/bin/python -m pip list --format=freeze | sed -nE '/^(torch|numpy|opencv.*)==/Ip' > $(VENV)/kept.txt
	$(VENV)/bin/python -m pip install --quiet --no-deps --force-reinstall .
	cd $(VENV) && bin/python -c '$(NEEDED)' > needed.txt
	$(VENV)/bin/python -m pip install --no-warn-conflicts --constraint $(VENV)/kept.txt \
		--requirement $(VENV)/needed.txt colcon-common-extensions 'setuptools<80' 'packaging>=24.2'

test: setup .venv/.genception
	$(TEST_ENVIRONMENT) $(BIN)/python $(PYTEST) -m "not slow"

test-slow: setup .venv/.tools .venv/.genception
	$(TEST_ENVIRONMENT) $(BIN)/python $(PYTEST) -m slow

test-all: setup .venv/.tools .venv/.genception
	$(TEST_ENVIRONMENT) $(BIN)/python $(PYTEST)

# The quick tests that need neither torch nor ROS, on what Ubuntu 22.04 gives Humble.
PYTHON310 ?= python3.10
test-oldest: .venv/.tools
	$(BIN)/uv venv --quiet --allow-existing --python $(PYTHON310) .venv/oldest
	echo torch > .venv/oldest/left-out.txt
	$(BIN)/uv pip install --quiet --python .venv/oldest --constraint .ci/oldest.txt \
		--excludes .venv/oldest/left-out.txt --editable '.[test]'
	PYTHONPATH= $(TEST_ENVIRONMENT) .venv/oldest/bin/python $(PYTEST) -m "not slow" --without-torch -rfE

# Every dependency has a stable wheel for a Jetson on Humble.
resolve-aarch64: .venv/.tools
	$(BIN)/python -I -c 'import importlib.metadata as m; print(*m.requires("fisheye3r_ros"), sep="\n")' > .venv/needed.txt
	$(BIN)/uv pip compile --quiet .venv/needed.txt --python-version 3.10 --python-platform aarch64-manylinux_2_35 \
		--only-binary :all: --prerelease disallow > .venv/aarch64.txt

lint: setup .venv/.tools .venv/.genception
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/.package $(if $(filter wheels,$(ROS)),.venv/.ros-wheels)
ifeq ($(ROS),sourced)
	@test ! -e .venv/.ros-wheels || { echo ".venv has a ROS of its own: delete it, or do not source ROS."; exit 1; }
endif

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/.package: setup.py .ci/constraints.txt | $(BIN)/pip
	@echo "Installing fisheye3r_ros and torch into .venv. This takes a few minutes, once."
	$(PIP) --use-pep517 --editable '.[test]'
	@touch $@

# Apart, so that the demo does not wait for it.
.venv/.genception: .venv/.package
	$(PIP) --use-pep517 --editable '.[genception]'
	@touch $@

.venv/.tools: .ci/tools.txt .ci/constraints.txt | .venv/.package
	$(PIP) --requirement .ci/tools.txt
	@touch $@

# tf2_msgs has no wheel, so its one message is built here.
.venv/.ros-wheels: .ci/ros-wheels.txt | .venv/.package
	@echo "Installing ROS 2 into .venv. This needs g++ and Python's headers."
	$(PIP) --requirement .ci/ros-wheels.txt
	AMENT_PREFIX_PATH="$(CURDIR)/.venv" $(BIN)/cmake -S test/tf2_msgs -B .venv/build --log-level=ERROR -Wno-dev \
		-DCMAKE_PREFIX_PATH="$(CURDIR)/.venv" -DCMAKE_INSTALL_PREFIX="$(CURDIR)/.venv" \
		-DPython3_EXECUTABLE="$(CURDIR)/$(BIN)/python" > /dev/null
	AMENT_PREFIX_PATH="$(CURDIR)/.venv" $(BIN)/cmake --build .venv/build --target install > /dev/null
	@touch $@
