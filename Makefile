# Works with the make 3.81 of macOS.
VERSION := $(shell cat .python-version)
HAS_VERSION = -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
# The first that has this version. A name proves nothing: a shim of pyenv's may be there and fail.
PYTHON ?= $(shell for p in python$(VERSION) python3 /usr/local/bin/python$(VERSION); do \
	$$p $(HAS_VERSION) && echo $$p && break; done)
SEEDS ?= 1
RESULTS ?= results
BIN := .venv/bin
READY := .venv/ready
PAPERS := $(patsubst experiments/%/__init__.py,%,$(wildcard experiments/*/__init__.py))
EXPERIMENTS := $(filter-out leaderboard algorithm_leaderboard,$(basename $(notdir $(wildcard conf/experiment/*.yaml)))) $(PAPERS)
# A notebook reads the reference, so its paper must have runs there.
NOTEBOOKS := $(patsubst results/reference/%.md,notebooks/%.ipynb,$(wildcard $(PAPERS:%=results/reference/%.md)))
SETTINGS = $(if $(PROFILE),profile=$(PROFILE)) $(if $(filter results_dir=%,$(ARGS)),,"results_dir=$(RESULTS)") $(ARGS)
FULL_SIZE = $(if $(PROFILE),,profile=paper) $(SETTINGS)
REPLAY = $(BIN)/fedreplay-replay
UV := uv==0.14.1
# uv compiles nothing, so Python must keep what it compiles, or every command starts slowly.
unexport PYTHONDONTWRITEBYTECODE

# $(call environment,FOLDER,REQUIREMENTS,PIP'S OPTIONS). uv is several times as fast as pip, but reads
# none of its settings. So it is told pip's index, and pip takes over where that is not enough.
# A folder that another version of Python made is emptied first.
define environment
	@$(or $(PYTHON),false) $(HAS_VERSION) || { echo "fedreplay needs Python $(VERSION). Install it, \
	as with 'uv python install $(VERSION)', or name it: make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }
	@$(PYTHON) -m venv $$([ ! -f $(1)/pyvenv.cfg ] || $(1)/bin/python $(HAS_VERSION) || echo --clear) $(1)
	@index="$${PIP_INDEX_URL:-$$($(1)/bin/pip config get global.index-url 2>/dev/null)}"; \
	if [ -n "$$index" ]; then export UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$$index}"; fi; \
	$(1)/bin/pip install -qq --disable-pip-version-check $(UV) \
		&& $(1)/bin/uv pip install -q --python $(1)/bin/python $(2) \
		|| { echo "uv could not install them; trying pip, which takes a few minutes."; \
			$(1)/bin/pip install -qq --disable-pip-version-check $(3) $(2); }
endef

.PHONY: help install demo test report notebooks ui bench leaderboard reference reference-runs lock $(EXPERIMENTS)

help:
	@echo "make demo         three agents over XMPP on 5,000 digits; downloads nothing but packages"
	@echo "make exp1 .. exp9 one experiment; takes SEEDS=5 PROFILE=quick CONTROLS=1 DATA=mnist5k ARGS='lr=0.01'"
	@echo "make PAPER        all experiments of a paper, likewise: $(PAPERS)"
	@echo "make report       verdicts, tables and figures of your runs, in results/report"
	@echo "make notebooks    each paper's notebook, executed into results/notebooks"
	@echo "make ui           MLflow's pages, on a free port"
	@echo "make leaderboard  all selectors, tuned alike; BOARD=algorithms for those. SELECTOR= or ALGORITHM=my_file.Mine adds yours"
	@echo "make bench        speed beside Flower and pfl, in an environment of their own"
	@echo "make test         linter, type checker, import contracts and tests"
	@echo "make reference    every run behind results/reference, and that folder (hours)"
	@echo "make install      only build .venv, as every other target does first"

install: $(READY)

# SPADE asks for Python "<=3.14", by which pip refuses 3.14.1 and later.
$(READY): requirements.lock pyproject.toml .python-version
	@echo "Installing into .venv; on Linux, torch makes that 3 GB to download, once."
	$(call environment,.venv,-c requirements.lock -e '.[dev]',--ignore-requires-python)
	@$(BIN)/python -c 'from fedreplay.learning.stacked.conv_pool import compile_kernels; compile_kernels(); from fedreplay.learning.stacked.dense_chain import compile_dense_kernels; compile_dense_kernels(); import fedreplay.jobs.execution, fedreplay.analysis.run_pictures, torch._dynamo'
	@touch $@
	@echo "To use the commands themselves: source .venv/bin/activate"

demo: $(READY)
	@$(REPLAY) exp2 data=mnist5k $(SETTINGS)

$(EXPERIMENTS): $(READY)
	@$(REPLAY) $@ --seeds $(SEEDS) $(if $(filter-out 0,$(CONTROLS)),--controls) $(if $(DATA),data=$(DATA)) $(SETTINGS)

leaderboard: $(READY)
	@$(BIN)/fedreplay-leaderboard $(if $(SELECTOR),--selector '$(SELECTOR)') $(if $(DATA),--data $(DATA)) \
		$(if $(BOARD),--board $(BOARD)) $(if $(ALGORITHM),--algorithm '$(ALGORITHM)') \
		$(if $(filter-out file,$(origin SEEDS)),--seeds $(SEEDS)) $(SETTINGS)

report: $(READY)
	@$(BIN)/fedreplay-report "$(RESULTS)" $(ARGS)

ui: $(READY)
	@$(BIN)/fedreplay-ui "$(RESULTS)" $(ARGS)

notebooks: $(READY)
	@PATH="$(CURDIR)/$(BIN):$$PATH" jupyter-nbconvert --log-level ERROR --execute --to notebook \
		--output-dir "$(RESULTS)/notebooks" $(NOTEBOOKS)
	@ls "$(RESULTS)"/notebooks/*.ipynb

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src experiments benchmarks
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

.venv-peers/ready: benchmarks/peers.txt .python-version
	@echo "Installing Flower and pfl into .venv-peers, once."
	$(call environment,.venv-peers,-r benchmarks/peers.txt,--ignore-requires-python)
	@touch $@

# Ray is large and only one test needs it, so it gets a layer over .venv, installed as docs/sweeps.md
# says. Only pip sees the packages beneath such a layer.
.venv-ray/ready: $(READY)
	@$(BIN)/python -m venv --clear .venv-ray
	@echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/*/site-packages)')" \
		> "$$(echo .venv-ray/lib/*/site-packages)/beneath.pth"
	@.venv-ray/bin/pip install -qq --disable-pip-version-check -c requirements.lock -e '.[ray]' ray==2.61.0
	@.venv-ray/bin/pip install -qq --disable-pip-version-check --no-deps hydra-ray-launcher==1.2.2
	@touch $@

bench: $(READY) .venv-peers/ready
	@$(BIN)/python -m benchmarks.compare --peers .venv-peers/bin/python $(ARGS)

# FROM names folders that hold the runs already, such as a cluster's, in place of making them here.
# REPLACE names the experiments or papers to take from there; all else stays as it is.
reference: $(READY) $(if $(FROM)$(REPLACE),,reference-runs)
	@$(BIN)/fedreplay-report $(if $(REPLACE),results/reference) $(or $(FROM),"$(RESULTS)") \
		--out results/reference $(if $(REPLACE),--replace $(REPLACE))

reference-runs: $(READY)
	for e in exp1 exp2 exp3 exp4; do $(REPLAY) $$e --seeds 10 --controls --control-seeds 5 $(SETTINGS) || exit; done
	$(REPLAY) exp5 --seeds 10 --controls $(FULL_SIZE)
	$(REPLAY) exp6 --seeds 10 $(FULL_SIZE)
	$(REPLAY) exp7 --seeds 5 $(FULL_SIZE)
	$(REPLAY) exp8 --seeds 20 --controls $(FULL_SIZE)
	$(REPLAY) exp9 --seeds 5 $(SETTINGS)
	$(REPLAY) flamby --seeds 20 --controls $(SETTINGS)
	$(REPLAY) fedprox --seeds 10 $(SETTINGS)
	$(REPLAY) fedavg --seeds 5 --controls $(SETTINGS)
	for b in selectors algorithms; do $(BIN)/fedreplay-leaderboard --board $$b $(SETTINGS) || exit; done

# Writes the versions that are in .venv now.
lock:
	$(BIN)/uv pip freeze -q --python $(BIN)/python --exclude-editable --exclude pip --exclude uv > requirements.lock
