PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# After PATH, so that servers which are already installed win.
export PATH := $(PATH):$(CURDIR)/.tools/redis-server/bin:$(CURDIR)/.tools/minio/bin:$(CURDIR)/.tools/postgres/bin:$(CURDIR)/.tools/temporal/bin

.PHONY: demo test test-all test-oldest test-tools check bench

demo: $(VENV)/.runtime
	@scripts/conda-install redis-server redis-server || true
	@# So that activating the virtual environment is all that a first worker needs.
	@test ! -x .tools/redis-server/bin/redis-server || ln -sf "$(CURDIR)/.tools/redis-server/bin/redis-server" "$(BIN)"
	"$(BIN)/hibernate" demo

# The tests sync thousands of small files, so they go in memory if there are 4 GB to spare.
IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 4000000 { print $$6 }')
PYTEST_OPTIONS = -o tmp_path_retention_policy=failed -n auto --maxprocesses 12 --maxschedchunk 1 --durations 10
PYTEST = PYTEST_DEBUG_TEMPROOT=$(IN_MEMORY) "$(BIN)/pytest" $(PYTEST_OPTIONS)

# tests/support/tiers.py says which tests are slow.
test: test-tools
	$(PYTEST) $(or $(TESTS),-m "not slow")

test-all: test
ifndef TESTS
	$(PYTEST) -m slow
endif

# These run again on the oldest Redis server, RQ, redis-py and RE2 that are allowed. The pins are the newest.
OLDEST = $(shell sed -nE 's/^ *"(rq|redis|google-re2)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
OLDEST_TESTS = tests/workers/test_rq.py tests/store/test_transitions.py tests/redact/test_rules.py \
	tests/control/test_permissions.py tests/faults/test_redis_connections.py \
	tests/faults/test_redis_access.py::test_everything_works \
	tests/faults/test_redis_access.py::test_every_kind_of_connection_moves_without_waiting_for_a_timeout \
	tests/faults/test_redis_faults.py::test_a_failover_leaves_the_old_primary_running_as_a_replica \
	tests/workers/test_workers.py::test_the_worker_runs_only_wakes_and_leaves_no_job_behind

test-oldest: test-tools .venv-oldest/.made
	@scripts/conda-install redis-server-6.2 redis-server=6.2 && ln -sf redis-server .tools/redis-server-6.2/bin/redis-server-6.2 \
		|| echo "There is no Redis 6.2, so the usual server is used."
	PATH="$(CURDIR)/.tools/redis-server-6.2/bin:$$PATH" PYTEST_DEBUG_TEMPROOT=$(IN_MEMORY) \
		.venv-oldest/bin/python -m pytest $(PYTEST_OPTIONS) $(or $(TESTS),$(OLDEST_TESTS))

# It has only the old packages, and borrows the rest.
.venv-oldest/.made: $(VENV)/.dev
	"$(BIN)/python" -m venv --clear --without-pip .venv-oldest
	"$(BIN)/python" -m pip --python .venv-oldest/bin/python install --quiet --no-deps $(OLDEST)
	"$(BIN)/python" -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo .venv-oldest/lib/*/site-packages)/borrowed.pth"
	@touch $@

# The tests' processes write no bytecode.
test-tools: $(VENV)/.dev
	@"$(BIN)/python" -m compileall -q hibernate redact scheduler workers
	@scripts/conda-install redis-server redis-server || true
	@scripts/conda-install minio minio-server || true
	@scripts/conda-install postgres postgresql || true

# The peers get an environment of their own.
MODELS = en_core_web_lg de_core_news_lg zh_core_web_md xx_ent_wiki_sm $(addsuffix _core_news_md,es fr it ja nl pl pt)
bench: $(if $(filter redaction,$(or $(BENCH),redaction)),.tools/en_core_web_lg)
bench: $(if $(filter languages,$(or $(BENCH),languages)),$(addprefix .tools/,$(MODELS)))
ifneq ($(filter-out redaction languages,$(or $(BENCH),all)),)
	@scripts/conda-install redis-server redis-server
	@scripts/conda-install minio minio-server
	@scripts/conda-install postgres postgresql
	@scripts/conda-install temporal temporalio-cli
endif
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -c constraints.txt -e '.[bench]'
	.venv-bench/bin/python -m benchmarks $(BENCH)

# Presidio's models are not on PyPI. Without conda, the measure says which are missing.
$(addprefix .tools/,$(MODELS)):
	@scripts/conda-install $(@F) spacy-model-$(@F)=3.8.0 --no-deps || true

# mypy and import-linter cannot follow an editable install's folder mapping, so they read an installed copy.
# It is built apart from the checkout, in which pip may be building for another environment.
check: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build
	mkdir -p build/source && cp -R hibernate redact scheduler workers pyproject.toml README.md LICENSE build/source
	"$(BIN)/pip" install --quiet --no-deps --no-compile --target build/installed build/source
	cd build/installed && "$(abspath $(BIN))/mypy" --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p hibernate
	cd build/installed && "$(abspath $(BIN))/lint-imports" --config ../../pyproject.toml --no-cache
	rm -rf build

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.runtime: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet -c constraints.txt -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.runtime
