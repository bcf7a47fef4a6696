# Written for GNU make 3.81, which macOS ships.
.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo demo-console build tools check test test-race test-all test-browser test-deployed lint generate synth bench soak fuzz dist

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PACKAGES ?= ./...
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DEPLOYED_PACKAGES ?= ./e2e/deployed/... ./infra ./e2e/adopt/... ./e2e/recovery/... ./e2e/staged/... ./internal/policy/opa/... ./internal/records ./internal/testkit/moto/...
# These need neither CDK nor, with -short, an engine.
CHECK_PACKAGES ?= ./internal/... ./functions ./e2e/simulation
# The race detector compiles everything again, so it is kept to the code that shares data between goroutines.
RACE_PACKAGES ?= $(addprefix ./internal/,app/... asl bounded broker control follow notify/... outbox process records runner/... store/...)
BROWSER_PACKAGES ?= ./e2e/console/... ./e2e/notices/... ./e2e/signin/... ./internal/forge/github/...

# The Go cache cannot see what a test's child processes read, hence -count=1.
# Vet is left to lint, which saves analysing CDK twice.
# The end-to-end tests share one binary, since linking it is slow.
GO_TEST := STEPFORM_E2E_BINARY="$(CURDIR)/bin/stepform" go test -count=1 -vet=off -timeout 20m

# Half of a simulated schedule is the decoding of records, and this does it faster behind the same API.
QUICK_JSON := GOEXPERIMENT=jsonv2

export PATH := $(CURDIR)/.tools/bin:$(PATH)
export AWS_EC2_METADATA_DISABLED := true
export CHECKPOINT_DISABLE := 1
export CDK_DISABLE_CLI_TELEMETRY := true
export CDK_DISABLE_VERSION_CHECK := true
export JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION := 20
export npm_config_update_notifier := false

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

demo: build ## Plan, approve and apply examples/monorepo, with no cloud account
	@tools/install.sh engine
	@tools/demo.sh

demo-console: build ## Open the console on examples/monorepo, with a run waiting
	@tools/install.sh engine
	@tools/demo-console.sh

build: ## Write bin/stepform
	go build -ldflags "-X github.com/stepform/stepform/internal/cli.Version=$(VERSION)" -o bin/stepform ./cmd/stepform

dist: ## Write the archives for Linux and macOS, and their checksums, to dist
	rm -rf dist
	CGO_ENABLED=0 GOFLAGS=-trimpath tools/dist.sh dist $(VERSION) $(PLATFORMS)

tools: ## Put both engines, other releases of Terraform, two providers and Node.js in .tools
	@tools/install.sh terraform terraforms tofu providers node

check: ## Run the quick tests, with no CDK and no engine, and only those that a change touches
	go test -short $(CHECK_PACKAGES) $(TESTFLAGS)

test: tools build ## Run the tests, or those of PACKAGES
	$(GO_TEST) $(PACKAGES) $(TESTFLAGS)

test-all: test test-race test-browser test-deployed ## Run test and the three below

test-race: ## Run the quick tests of concurrent code under the race detector (needs a C compiler)
	go test -race -short -vet=off -timeout 20m $(RACE_PACKAGES) $(TESTFLAGS)

test-browser: tools build ## Check pages and email in a browser, and GitHub's published API (needs Chromium)
	@tools/install.sh mailpit
	@tools/github-fixtures.sh
	$(GO_TEST) -tags deployed $(BROWSER_PACKAGES) $(TESTFLAGS)

test-deployed: tools build ## Check against an AWS emulator and Conftest (needs micromamba)
	@tools/aws-rig.sh
	@tools/install.sh aws-provider conftest
	$(GO_TEST) -tags deployed $(DEPLOYED_PACKAGES) $(TESTFLAGS)

lint: ## Run go vet and golangci-lint on all code, tests included
	@tools/install.sh golangci-lint
	GOGC=300 go vet -tags deployed $(PACKAGES)
	GOGC=300 GOMEMLIMIT=4GiB .tools/bin/golangci-lint run --allow-serial-runners $(PACKAGES)

generate: ## Rewrite the generated files
	@tools/install.sh node
	go generate $(PACKAGES)

synth: ## Write the AWS templates to cdk.out, with no credentials and no Docker
	@tools/install.sh node
	CDK_OUTDIR=cdk.out go run ./infra/app

bench: tools build ## Run the benchmarks, or those of PACKAGES
	@tools/install.sh aws-provider
	$(GO_TEST) -p 1 -run '^$$' -bench . -benchmem $(PACKAGES) $(TESTFLAGS)

soak: tools build ## Run 10,000 new simulated schedules of faults, 200 real kills, 300 new repositories against the bare engines, a failing AWS gateway, and the real build for AWS
	$(QUICK_JSON) $(GO_TEST) -timeout 0 -v -run Promises ./e2e/simulation -rapid.checks=10000 -rapid.seed=0 $(TESTFLAGS)
	$(QUICK_JSON) e2e/simulation/mutants.sh
	$(GO_TEST) -run AnyWrite ./internal/records -every 1 $(TESTFLAGS)
	STEPFORM_KILLS=200 $(GO_TEST) -timeout 0 -v -run Kills ./e2e/chaos $(TESTFLAGS)
	STEPFORM_SEED=$$(date +%s)000 STEPFORM_REPOSITORIES=300 $(GO_TEST) -timeout 0 -v ./e2e/differential $(TESTFLAGS)
	STEPFORM_SEED=$$(date +%s)000 STEPFORM_HISTORIES=50 $(GO_TEST) -timeout 0 -run Orphaned ./e2e/rivals $(TESTFLAGS)
	@tools/aws-rig.sh
	@tools/install.sh aws-provider
	STEPFORM_FAULT_ROUNDS=10 $(GO_TEST) -timeout 0 -v -tags deployed -run TestDeployed/CodeBuild/faults ./e2e/deployed $(TESTFLAGS)
	STEPFORM_REAL_BUILD=1 $(GO_TEST) -timeout 0 -tags deployed -run BuildsStaticPrograms ./infra $(TESTFLAGS)

fuzz: ## Fuzz each parser for FUZZTIME, or those of PACKAGES
	tools/fuzz.sh $(PACKAGES)
