VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
STAMP := -X godel.dev/godel/internal/base/version.stamp=$(VERSION)
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-arm64
# The pure cores, which start no goroutine.
CORES := $(addprefix godel.dev/godel/,$(addprefix services/scheduler/internal/,core admin runs decision) \
	services/health/internal/policy services/rollout/internal/plan internal/state/placement internal/state/ledger internal/state/tenancy internal/state/catalog)
# All that shares state between goroutines.
RACE := ./pkg/... $(addprefix ./services/,scheduler/... gateway billing/... snapshot health/... rollout/... rlm rlm/internal/...) \
	$(addprefix ./internal/,guest node node/guestclient service/... wire/guestwire store/joblog base/relay)
# The tests to run: quick, ci or all. Each tier includes those before it.
TIER ?= quick
# `make lint` has vet's checks. Go's cache of results cannot see the programs that a test starts.
TEST := go test -vet off -count 1 -p 3
# Starts a recipe by copying the programs to where every user can read them, for all its tests to share.
SHARE_PROGRAMS = set -e; export GODEL_TEST_PROGRAMS="$$(mktemp -d)"; trap 'rm -rf "$$GODEL_TEST_PROGRAMS"' EXIT; trap exit INT TERM; \
	chmod 755 "$$GODEL_TEST_PROGRAMS"; install -m 755 bin/godel bin/godeld bin/godel-guest "$$GODEL_TEST_PROGRAMS"

.PHONY: build install dist run test test-all test-vm test-cgroup2 compat-root compat chaos race cover fuzz lint bench load compile generate clean

# A compiler that collects garbage only near 1 GiB saves a sixth of a first build. Its output is the same.
LAZY_GC := GOGC=off GOMEMLIMIT=1GiB
# Only the linker gets flags, so that make shares its cache with a bare `go build` or `go test`.
BUILD := $(LAZY_GC) go build -ldflags '-w $(STAMP)' -o bin/
# The guest runs inside any image, so it must not need a C library.
STATIC := ./cmd/godel-guest
# A static CLI starts sooner, but net/http and all that imports it are then compiled a second time.
install bench: STATIC += ./cmd/godel

build: ## Build bin/godel, bin/godeld and bin/godel-guest
	$(BUILD) $(filter-out $(STATIC),./cmd/godel ./cmd/godeld)
	CGO_ENABLED=0 $(BUILD) $(STATIC)

compile: ## Fill the build cache for the programs and the tests
	$(LAZY_GC) go list -buildvcs=false -export -test ./... ./tests/... >/dev/null

install: build ## Copy the three programs to PREFIX/bin
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/godel bin/godeld bin/godel-guest '$(DESTDIR)$(PREFIX)/bin'

dist: ## Write an archive for each of PLATFORMS, and SHA256SUMS, into dist/
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=godel-$(VERSION)-$$platform; \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -ldflags '-s $(STAMP)' -o dist/$$name/bin/ ./cmd/...; \
		cp -R README.md CHANGELOG.md docs deploy examples dist/$$name; \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} .ci/licenses dist/$$name/licenses; \
		chmod -R u=rwX,go=rX dist/$$name; \
		tar -C dist --owner=0 --group=0 -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) *.tar.gz > SHA256SUMS

run: build ## Run a few jobs side by side on a stack of their own
	go run ./examples/demo bin/godel

# The longest packages come first, so that none is left running alone.
test: build ## Run the tests of TIER, by default the quick ones
	$(SHARE_PROGRAMS); GODEL_TEST_TIER=$(TIER) $(TEST) -timeout 90m \
		./services/worktree-driver ./tests/e2e ./services/kata-driver ./services/microvm-driver ./tests/compat ./... ./tests/...

test-all: TIER := all
test-all: test ## Run every test

test-vm: ## Run the conformance suite on MONITOR: firecracker, qemu-kvm or qemu-emulated
	GODEL_VM_MONITOR=$(MONITOR) GODEL_TEST_TIER=all CI=true $(TEST) -timeout 40m ./services/microvm-driver

test-cgroup2: ## Run a whole stack inside a VM, for the jail's limits on cgroup v2
	GODEL_TEST_TIER=all CI=true $(TEST) -timeout 20m ./tests/e2e -run TestTheJailsLimitsHoldOnCgroupV2

compat-root: ## Build the Debian system for tests/compat, once. Needs root and mmdebstrap.
	.ci/compat-root

compat: build compat-root ## Run Debian's programs under runc and in the jail, and print the table. Needs root.
	$(SHARE_PROGRAMS); GODEL_TEST_TIER=all CI=true $(TEST) -v -timeout 30m ./tests/compat

SEED ?= 1
chaos: ## Cause 1,000 faults, on a cluster and on one host, and check what is left. Needs root.
	GODEL_TEST_TIER=all CI=true $(TEST) -v -timeout 120m ./tests/chaos -args -seed $(SEED) -host-faults 600 -faults 440 -requests 10000 -rate 36 -takeovers 5 $(CHAOS)

# A package without tests would be compiled for nothing.
RACE_TESTED = $(filter-out $(CORES),$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' $(RACE)))
# These are slow, and take the node through nothing that the rest of the worktree suite does not.
RACE_SKIP := TestIsolationNone|TestIsolationProcess/Gibibyte|TestIsolationProcess/HostsGoWorks
# The worktree suite's test binary is a whole stack. The end-to-end tests reach the gateway's other handlers in godeld.
race: build ## Run the race detector on what shares state, and on whole stacks. Needs a C compiler.
	$(SHARE_PROGRAMS); export GODEL_TEST_TIER=quick; \
	$(TEST) -race -timeout 30m -skip '$(RACE_SKIP)' ./services/worktree-driver $(RACE_TESTED); \
	go build -race -o "$$GODEL_TEST_PROGRAMS" ./cmd/godeld; \
	$(TEST) -timeout 30m ./tests/e2e

cover: ## Write the pure cores' coverage to coverage.out, and fail unless each is above 95%
	$(TEST) -coverprofile coverage.out -coverpkg "$$(echo $(CORES) | tr ' ' ,)" $(CORES)
	.ci/coverage coverage.out 95

FUZZTIME ?= 30s
fuzz: ## Run each fuzz test for FUZZTIME. `make test` runs only their seeds and past findings.
	set -e; grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' internal pkg services | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s "./$${file%/*}"; \
	done

# The linter's cache holds absolute paths, and misreports if checkouts at two paths share it.
LINT_CACHE ?= $(CURDIR)/bin/.lint-cache
lint: ## Run golangci-lint, which has vet's checks, and vet what differs on other platforms
	GOOS=darwin GOARCH=arm64 go vet ./cmd/godel ./cmd/godel-guest
	GOARCH=arm64 go vet ./cmd/godel-guest
	GOLANGCI_LINT_CACHE='$(LINT_CACHE)' golangci-lint run ./... ./tests/...

bench: build ## Measure jobs, spawns, snapshots, the network and VMs beside their peers
	go run ./tests/bench -bin bin $(BENCH)

BACKEND ?= worktree
load: build ## Hold 1,000 live sandboxes, or what BACKEND has room for, and measure them against the targets
	go run ./tests/load -bin bin -backend $(BACKEND) $(LOAD)

generate: ## Write the JSON Schemas and docs/reference from the code, and add what is new to the baselines
	go test ./internal/testkit/contract ./internal/cli ./cmd/godeld -run TestContract -generate

clean:
	rm -rf bin dist
