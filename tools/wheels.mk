# The wheels. docs/installing.md lists them.

.PHONY: wheel wheel-binaries wheel-linux wheel-windows wheel-drop-ins

make_wheel = "$(CURDIR)/$(TOOLS)/bin/hatchling" build -t wheel -d "$(CURDIR)/dist"
# What a wheel holds. It leaves out the tests, so installing from source does not need CUnit.
SHIPPED = core cli python-shim $(addprefix plugin-,$(notdir $(patsubst %/plugin.c,%,$(shell find plugins -name plugin.c))))

wheel: wheel-x86_64 wheel-aarch64 wheel-windows wheel-builder

# For an installation from source, with the machine's own compiler.
wheel-binaries:
	@$(call build,linux,,$(SHIPPED))

# zig compiles for either processor and for the glibc of PyTorch's wheels, whatever this machine has. The options
# give aarch64 the arithmetic and the char of x86-64.
zig = $$(echo "$(CURDIR)"/$(VENV)/lib/*/site-packages/ziglang/zig)
zig_tools = CC="$(zig) cc -target $(1)-linux-gnu.2.28 -ffp-contract=off -fsigned-char" AR="$(zig) ar"

.PRECIOUS: $(DEPS)/manylinux-%/lib/libcunit.a
$(DEPS)/manylinux-%/lib/libcunit.a: | $(DEP_SOURCES)/inih/ini.c $(VENV)/ready
	@$(call zig_tools,$*) tools/cross-deps $(DEP_SOURCES) $(DEPS)/manylinux-$*

.PHONY: manylinux-x86_64 manylinux-aarch64 wheel-x86_64 wheel-aarch64
manylinux-x86_64 manylinux-aarch64: manylinux-%: $(DEPS)/manylinux-%/lib/libcunit.a | $(VENV)/ready
	@$(call build,$@,--deps=$(DEPS)/$@ --zig,$(call zig_tools,$*) $(SHIPPED))

wheel-x86_64 wheel-aarch64: wheel-%: manylinux-% wheel-drop-ins
	@rm -f dist/kiln_kernels-*linux*_$*.whl
	@KILN_WHEEL_BUILD=build/$< $(make_wheel)

wheel-linux: wheel-$(shell uname -m)

wheel-windows: windows wheel-drop-ins
	@rm -f dist/kiln_kernels-*win*.whl
	@KILN_WHEEL_BUILD=build/windows $(make_wheel)

wheel-drop-ins: $(TOOLS)/ready
	@$(foreach folder,$(filter-out $(BUILDER),$(DROP_INS)),(cd $(folder) && $(make_wheel)) &&) true

# ---- For the checks, which install them as a user would ----

.PHONY: test-aarch64
test-aarch64: SHIPPED += tests $(patsubst tests/fixtures/%.c,fixture-%,$(wildcard tests/fixtures/*.c))
test-aarch64: manylinux-aarch64
	@tools/need qemu-aarch64:qemu-user /usr/aarch64-linux-gnu/lib/libc.so.6:libc6-arm64-cross
	@qemu-aarch64 -L /usr/aarch64-linux-gnu build/$</tests/kiln-tests --device cpu

# Both are pure Python, and so serve Windows too.
$(DEPS)/pip $(DEPS)/hatchling:
	@$(call pip_into,$@,$(@F))

# What kiln-build needs beside PyTorch. uv has these versions already.
$(DEPS)/builder-linux: | $(VENV)/ready
	@rm -rf $@.partial && UV_SYSTEM_CERTS=1 $(TOOLS)/bin/uv pip install -q --python $(VENV)/bin/python --no-deps \
	    --target $@.partial $$($(TOOLS)/bin/uv pip freeze -q --python $(VENV)/bin/python | \
	        grep -E '^(ziglang|clangd|setuptools|nvidia-(nvvm|cuda-(runtime|cccl|crt)))==') && mv $@.partial $@

# Git in Python, which stands in for git.exe under Wine.
$(DEPS)/dulwich:
	@$(call pip_into,$@,$(for_windows) dulwich==1.2.21)
