# Faults, fuzzing, the guard of the ABI, and the generated pages. docs/testing.md describes them.

FAULTS := build/faults
FAULT_FLAGS := -std=c11 -O1 -g -pthread -Wall -Wextra -Werror -Icore/include -Isupport -Ihosts/cases
ADDRESS := -fsanitize=address,undefined -fno-sanitize-recover=all
SCENARIOS := $(addprefix fault-,allocations allocations-in-libraries allocations-in-ops reloads processes full-disk \
    shipped-cache fork driver-in-ops prepared-ops)
FUZZERS := config manifest source npy cache plotfile
FUZZ_RUNS ?= 10000
FUZZ_SEED ?= 1

.PHONY: test-faults fault-builds $(SCENARIOS) fault-threads $(FUZZERS:%=fuzz-%) test-abi op-reference speed-page check-pages

test-faults: fault-builds
	@$(MAKE) --no-print-directory -j$(JOBS) $(SCENARIOS) fault-threads $(FUZZERS:%=fuzz-%) test-abi check-pages

# Most scenarios open many runtimes, so they get a slim one, with three plugins.
fault-builds: sanitized
	@tools/need clang:clang
	@tools/need "$$(clang -print-resource-dir)/lib/linux/libclang_rt.fuzzer-x86_64.a:libclang-rt-dev"
	@$(call build,threads,--sanitize=thread,core cases plugin-conv1d plugin-dense plugin-source)
	@install -D -t $(FAULTS)/slim build/sanitized/libkiln.so
	@install -D -t $(FAULTS)/slim/plugins $(addprefix build/sanitized/plugins/,conv1d.so dense.so source.so)
	@mkdir -p $(FAULTS)/fakes && cd $(FAULTS)/fakes && cp ../../linux/tests/fixtures/fake_*.so . && \
	    ln -sf fake_nvrtc.so libnvrtc-builtins.so.13.0

# ---- Scenarios ----

HOST_SOURCES := $(filter-out %/allocator.c,$(wildcard tests/faults/*.c))
host_inputs = $(wildcard tests/faults/*.[ch] tests/fixtures/*.h) build/work/$(1)/libcases.a build/work/$(1)/libsupport.a

$(FAULTS)/address: $(call host_inputs,sanitized)
	@mkdir -p $(@D)
	@$(CC) $(FAULT_FLAGS) -O2 -DREPLACE_ALLOCATOR -c tests/faults/allocator.c -o $@.o
	@$(CC) $(FAULT_FLAGS) $(ADDRESS) $(HOST_SOURCES) $@.o $(filter %.a,$^) -ldl -lm -o $@

$(FAULTS)/thread: $(call host_inputs,threads)
	@mkdir -p $(@D)
	@$(CC) $(FAULT_FLAGS) -fsanitize=thread $(filter %.c %.a,$^) -ldl -lm -o $@

# $(call scenario,COMMAND,BUILD)
scenario = rm -rf $(FAULTS)/$@ && mkdir $(FAULTS)/$@ && $(1) $(@:fault-%=%) build/$(2) $(FAULTS)/fakes $(FAULTS)/$@

$(SCENARIOS): $(FAULTS)/address
	@$(call scenario,$<,$(if $(filter %-ops,$@),sanitized,faults/slim))

# ThreadSanitizer does not start where Linux spreads addresses over 32 bits.
fault-threads: $(FAULTS)/thread
	@$(call scenario,$$(setarch -R true 2>/dev/null && echo setarch -R) $<,threads)

# ---- Fuzzing ----

FUZZ_FLAGS := $(FAULT_FLAGS) $(ADDRESS) -iquote core -iquote plugins -iquote kernels -fsanitize=fuzzer-no-link -O0
FUZZED := $(wildcard core/*.c core/*/*.c core/*/*/*.c hosts/cases/*.c) $(filter-out %_windows.c,$(wildcard support/*.c)) \
    tests/faults/fuzz/fuzz.c $(addprefix build/work/generated/,kiln_sources.c stand_ins_sources.c)
fuzzed_plugin = $(patsubst %.c,$(FAULTS)/objects/%.o,$(wildcard plugins/$(1)/*.c) build/work/generated/$(1)_sources.c)

$(FAULTS)/objects/%.o: %.c
	@mkdir -p $(@D)
	@clang $(FUZZ_FLAGS) -Wno-missing-field-initializers -MMD -MP -c $< -o $@

# Tracing the hash would guide nothing, and take nearly all of the time.
$(FAULTS)/objects/core/base/sha256.o: FUZZ_FLAGS := $(FAULT_FLAGS) -iquote core -O2

-include $(shell find $(FAULTS)/objects -name '*.d' 2>/dev/null)

$(FUZZERS:%=$(FAULTS)/%-fuzzer): $(FAULTS)/%-fuzzer: $(FAULTS)/objects/tests/faults/fuzz/%.o $(FUZZED:%.c=$(FAULTS)/objects/%.o)
	@clang $(ADDRESS) -fsanitize=fuzzer -Wl,--wrap=read_file $^ -l:libinih.a -o $@

$(FAULTS)/manifest-fuzzer $(FAULTS)/source-fuzzer: $(call fuzzed_plugin,source)
$(FAULTS)/plotfile-fuzzer: $(call fuzzed_plugin,grid)

seeds_config := config/kiln.ini tests/faults/kiln.ini tests/faults/fuzz/seed.ini
seeds_manifest := $(wildcard tests/faults/*.plugin.ini examples/*/*.plugin.ini examples/*/*/*.plugin.ini hosts/cli/templates/*/*.plugin.ini \
    tests/cli/existing/*.plugin.ini)
seeds_source := $(wildcard tests/cli/existing/*.cu)
seeds_plotfile := tests/faults/fuzz/seed.plotfile
seeds_npy := $(wildcard examples/*/*/cases/*.npy)
seeds_cache := tests/faults/fuzz/seed.ini

# Each run starts from the seeds alone. An input that fails is kept in the run's folder.
$(FUZZERS:%=fuzz-%): fuzz-%: $(FAULTS)/%-fuzzer
	@rm -rf $(FAULTS)/$@ && mkdir -p $(FAULTS)/$@/corpus && cp --backup=numbered $(seeds_$*) $(FAULTS)/$@/corpus
	@cp tests/faults/*.cu examples/linked/*.cu examples/swiglu/*/*.cu hosts/cli/templates/source/*.cu $(seeds_source) $(FAULTS)/$@
	@cd $(FAULTS)/$@ && ASAN_OPTIONS=$(ASAN_OPTIONS):allocator_may_return_null=1 \
	    $$(setarch -R true 2>/dev/null && echo setarch -R) ../$*-fuzzer corpus -seed=$(FUZZ_SEED) -runs=$(FUZZ_RUNS) \
	    -max_len=4096 -timeout=20 -reload=0 >log 2>&1 || { tail -n 60 log; exit 1; }
	@echo "fuzz: $* passed $(FUZZ_RUNS) inputs"

# ---- The ABI ----

# $(call frozen_pair,HEADERS,FOLDER)
define frozen_pair
	@mkdir -p $(2)
	@$(CC) -std=c11 -Wall -Werror -I$(1) -shared -fPIC tests/abi/v1/plugin.c -o $(2)/frozen.so
	@$(CC) -std=c11 -Wall -Werror -I$(1) $(ADDRESS) tests/abi/v1/host.c -ldl -o $(2)/host
	@$(2)/host "$(CURDIR)/build/sanitized/libkiln.so" $(2) $(patsubst %,$(FAULTS)/fakes/fake_%.so,driver nvrtc nvjitlink)
endef

# Old binaries must run, and old source must still build.
test-abi: mpi
	@python3 tests/abi/compare_headers.py core/include tests/abi/v1
	@python3 tests/abi/compare_headers.py core/include tests/abi/v0.2/headers.jsonl
	@python3 tests/abi/prelude_names.py tests/abi/v1/device_names.txt kernels tests/abi/v0.2/tile_names.txt
	@python3 tests/abi/released_names.py . tests/abi/v0.2/names.txt
	$(call frozen_pair,tests/abi/v1,$(FAULTS)/abi/then)
	$(call frozen_pair,core/include,$(FAULTS)/abi/now)

# ---- Generated pages ----

op-reference: all
	@python3 tools/op_reference.py build/linux/kiln >build/ops.md && mv build/ops.md docs/ops.md

speed-page:
	@python3 -B -m tools.speed_page

check-pages:
	@python3 -B -m tools.speed_page --check
	@python3 tools/op_reference.py build/linux/kiln | diff -u docs/ops.md - || \
	    { echo "docs/ops.md is out of date. Run: make op-reference" >&2; exit 1; }
