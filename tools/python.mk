# The Python packages: their environment, tests and lint.

PYTHON ?= python3
DROP_INS := $(patsubst %/pyproject.toml,%,$(wildcard hosts/python/*/pyproject.toml))
PYTHON_SOURCES := hosts/python/kiln packaging/wheel_hook.py tools/speed_page \
    $(foreach folder,$(DROP_INS),$(wildcard $(folder)/*.py) $(dir $(wildcard $(folder)/*/__init__.py)))
VENV := build/venv
# Making wheels needs only this small environment, not PyTorch.
TOOLS := build/venv-tools
# PyPI's PyTorch links the rest of its CUDA libraries, and does not import without them.
ONLY_FOR_GPUS := triton nvidia-cusolver cuda-bindings

.PHONY: venv test-python lint-python

$(TOOLS)/ready:
	@$(PYTHON) -m venv $(TOOLS)
	@$(TOOLS)/bin/pip install -q uv 'hatchling>=1.27'
	@touch $@

$(VENV)/ready: pyproject.toml | $(TOOLS)/ready
	@echo "Installing PyTorch and the test tools in $(VENV)"
	@$(PYTHON) -m venv --without-pip $(VENV)
	@printf '%s\n' $(if $(shell command -v nvidia-smi),,$(ONLY_FOR_GPUS)) >$(VENV)/left-out.txt
	@UV_SYSTEM_CERTS=1 $(TOOLS)/bin/uv pip install -q --python $(VENV)/bin/python --group dev \
	    --excludes $(VENV)/left-out.txt
	@touch $@

venv: $(VENV)/ready
	@printf '%s\n' $(foreach folder,$(DROP_INS) hosts/python,"$(CURDIR)/$(folder)") \
	    >"$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/kiln-checkout.pth"

# At PyTorch's own versions, so that uv has most of them already.
$(CUDA_HEADERS): | $(TOOLS)/ready
	@rm -rf $@.partial && UV_SYSTEM_CERTS=1 $(TOOLS)/bin/uv pip install -q --python $(TOOLS)/bin/python --no-deps \
	    --target $@.partial nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-nvrtc==13.0.88 \
	    nvidia-cuda-cccl==13.0.85 nvidia-nvjitlink==13.0.88 nvidia-cublas==13.1.0.3 && mv $@.partial $@

pytest = PYTHONPATH="$(CURDIR)/tests/harness" $(VENV)/bin/python -m pytest -q -n $(JOBS) --dist loadfile \
    $(if $(STRICT),-p expected_skips) $(PYTEST_ARGS)
EXTENSION_TESTS := $(wildcard tests/python/test_extension_*.py)

test-python: all venv
	@$(pytest) $(EXTENSION_TESTS:%=--ignore=%)

lint-python: venv
	@$(VENV)/bin/ruff check -q .
	@$(VENV)/bin/ruff format -q --diff --exclude '*.md' .
	@$(VENV)/bin/mypy $(PYTHON_SOURCES)
