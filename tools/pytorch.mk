# The drop-ins on the oldest and the newest PyTorch that they accept.

.PHONY: test-pytorch test-pytorch-briefly test-pytorch-oldest test-pytorch-newest

NEWEST_PYTORCH ?= torch==2.16.0
PYTORCHES := $(DEPS)/pytorch-oldest/ready $(DEPS)/pytorch-newest/ready

# conda-forge has this one without CUDA's libraries.
$(DEPS)/pytorch-oldest/ready:
	@$(call conda_into,$(@D),--no-pyc python=3.10 'pytorch=2.4.0=cpu_generic*' numpy pip pytest)
	@touch $@

# pip would insist on what is left out, so PyTorch's list loses it too.
$(DEPS)/pytorch-newest/ready: | $(TOOLS)/ready
	@$(PYTHON) -m venv --without-pip $(@D)
	@printf '%s\n' $(ONLY_FOR_GPUS) >$(@D)/left-out.txt
	@UV_SYSTEM_CERTS=1 $(TOOLS)/bin/uv pip install -q --python $(@D)/bin/python --excludes $(@D)/left-out.txt \
	    $(NEWEST_PYTORCH) numpy pytest
	@sed -i $(ONLY_FOR_GPUS:%=-e '/^Requires-Dist: %/d') $(@D)/lib/*/site-packages/torch-*.dist-info/METADATA
	@touch $@

# Those of the drop-ins and of what they stand on, but for the ones that need transformers.
OTHER_TESTS := $(EXTENSION_TESTS) $(wildcard $(addprefix tests/python/test_,grid* *_in_transformers.py *_example.py \
    existing_kernels.py extending.py op.py published.py))
PYTORCH_TESTS = $(filter-out $(OTHER_TESTS),$(wildcard tests/python/test_*.py))

test-pytorch: test-pytorch-oldest test-pytorch-newest

# The table that puts every drop-in through each of PyTorch's tools.
test-pytorch-briefly: PYTORCH_TESTS = tests/python/test_drop_ins.py -k 'not compil'
test-pytorch-briefly: test-pytorch

test-pytorch-oldest test-pytorch-newest: test-pytorch-%: all $(DEPS)/pytorch-%/ready
	@TORCHINDUCTOR_CACHE_DIR="$(CURDIR)/build/caches/inductor-$*" TORCHINDUCTOR_COMPILE_THREADS=1 \
	    $(DEPS)/pytorch-$*/bin/python -m pytest -q -o faulthandler_timeout=240 \
	    -m 'not gpu' $(PYTORCH_TESTS) $(PYTEST_ARGS)
