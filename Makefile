IMAGES := 2.3 3.1 4.1 kafka kdc s3 graphite
SEEDS ?= 100..140
LIBHDFS := hive-acid-cli/libhdfs,hive-acid-suite/libhdfs
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hive-acid
AGAINST_HIVE := cargo test --workspace --test hive --
# Tests that read other projects' data run where HIVE_ACID_SHARED names it, and are reported as ignored elsewhere.
WITH_SHARED := $(if $(HIVE_ACID_SHARED),--include-ignored)

.PHONY: help test lint images readers binary soak bench release-check fixtures compatibility thrift

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 16

test: images readers ## Run every test, those against Hive included (needs Docker, a JDK, Maven and Python)
	cargo test --workspace --no-fail-fast -- $(WITH_SHARED)

lint: ## Check formatting and types, and run Clippy and Ruff with warnings denied (needs ruff and mypy)
	ruff format --check && ruff check
	mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --features $(LIBHDFS) -- -D warnings

images: ## Build the images of Hive 2.3, 3.1, 4.1 and Kafka from Apache's jars, and of a KDC, an S3 server and Graphite
	@for image in $(IMAGES); do docker/build-image $$image || exit; done

readers: ## Install pyarrow, deltalake and pyiceberg, which check what a migration writes
	@test -d $(CACHE)/readers || python3 -m venv $(CACHE)/readers
	$(CACHE)/readers/bin/pip install --quiet --disable-pip-version-check --requirement compat-tests/readers/requirements.txt

binary:
	cargo test --workspace --no-run

soak: images binary ## Run many random scenarios on each Hive (SEEDS=FROM..TO), 2,000 histories, and the service on 4,000 tables
	HIVE_ACID_SEEDS=$(SEEDS) $(AGAINST_HIVE) seed-
	HIVE_ACID_HISTORIES=2000 cargo test --workspace --test library replaying
	HIVE_ACID_TABLES=4000 cargo test --workspace --test library an_idle_pass

bench: images ## Run us beside Hive, Trino and ORC C++, and write docs/performance.md (ONLY="scans v1" for a part)
	compat-tests/bench/run $(if $(ONLY),--only $(ONLY))

# The Hadoop client's jars are those of the HDFS that the tests run.
release-check: JARS := $(CACHE)/judge/4.1/lib
release-check: JDK := $(or $(JAVA_HOME),$(shell dirname "$$(dirname "$$(readlink -f "$$(command -v javac)")")"))
release-check: images ## Run the cluster scenarios through libhdfs, which links the JVM (needs a JDK 17)
	export JAVA_HOME=$(JDK) LD_LIBRARY_PATH=$(JDK)/lib/server HADOOP_CLASSPATH='$(JARS)/*' && \
	  cargo test --workspace --features $(LIBHDFS) --no-run && cargo test --workspace --features $(LIBHDFS) --test hive libhdfs::

fixtures: images binary ## Have Hive write the tables in fixtures/ again, and update their snapshots
	HIVE_ACID_REGENERATE=1 $(AGAINST_HIVE) ::fixtures::
	INSTA_UPDATE=always cargo test --workspace --test cli fixtures

compatibility: ## Write docs/compatibility.md from the scenarios
	HIVE_ACID_REGENERATE=1 $(AGAINST_HIVE) the-compatibility-matrix

thrift: ## Generate thrift/src/generated.rs from the IDL (needs the Thrift compiler)
	thrift/generate
