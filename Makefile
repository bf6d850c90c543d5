# docs/development.md describes the targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.NOTPARALLEL:

CACHE := $(or $(PALISADE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/palisade)
GO_VERSION := $(shell awk '$$1 == "go" { print $$2 }' go.mod)
# Exists only on machines whose own Go is missing or too old.
CACHED_GO := $(CACHE)/go$(GO_VERSION)

export PATH := $(CACHED_GO)/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin
export CGO_ENABLED := 0

RUN_PACKAGES := qemu-system-x86 qemu-system-common busybox-static kmod xz-utils
TEST_PACKAGES := $(RUN_PACKAGES) zstd gcc libc6-dev git curl iproute2 nftables e2fsprogs python3-venv chromium-headless-shell
# Real clients and servers for the egress tests. Unlike dnsmasq and tinyproxy, these packages hold no service.
TEST_PACKAGES += dnsmasq-base tinyproxy-bin musl-tools python3-pip
# kcat, and what the unpacked rsyslogd needs.
TEST_PACKAGES += kcat libestr0 libfastjson4 liblognorm5 libgnutls30
# Debian's npm conflicts with other builds of Node.js, which bring their own.
TEST_PACKAGES += $(if $(wildcard /usr/bin/npm /usr/local/bin/npm),,npm)
TOOL_PACKAGES := clang-19 llvm-19 clang-format-19 libbpf-dev libc6-dev protobuf-compiler libprotobuf-dev shellcheck

C_FILES = $(shell find . -name '*.[ch]' -not -path './.git/*')
SHELL_FILES = .ci/run $(wildcard scripts/*) $(shell find . -name '*.sh' -not -path './.git/*')
BENCHMARKED = $(shell grep -rl --include='*_test.go' '^func Benchmark' . | xargs dirname | sort -u | grep -vx ./internal/bench)
LINTER := bin/tools/golangci-lint
FUZZ_TIME := 30s

.PHONY: build run test test-long test-opensearch test-vmms bench lint format generate clean setup setup-go setup-run setup-test setup-tools

build: setup-go
	@go build -o bin/ ./cmd/...

run: setup-run build
	@go run ./internal/demo

# The timeout includes the wait for other packages' lab hosts.
test: setup-test
	go test -count=1 -timeout=60m ./...

test-long: setup-test
	PALISADE_LONG=1 CGO_ENABLED=1 go test -race -shuffle=on -count=1 -timeout=6h ./...
	scripts/fuzz $(FUZZ_TIME)

test-opensearch: setup-test
	go test -tags=opensearch -v -count=1 -run=OpenSearch ./exporters/sinks

test-vmms: setup-test
	go test -tags=vmms -v -count=1 -timeout=60m ./e2e/vmms

bench: setup-test
	@scripts/unpack-programs auditd libauparse0 libwrap0
	@go test -run='^$$' -bench=. -benchtime=1x -timeout=60m ./internal/bench
	@go test -run='^$$' -bench=. -benchmem -timeout=60m $(BENCHMARKED)

lint: setup-tools $(LINTER)
	$(LINTER) run
	cd tools/receivers && ../../$(LINTER) run
	GOARCH=arm64 go vet ./...
	go mod tidy -diff
	go -C tools mod tidy -diff
	go -C tools/receivers mod tidy -diff
	@clang-format-19 --dry-run --Werror $(C_FILES)
	@shellcheck $(SHELL_FILES)
	scripts/check-generated

format: setup-tools $(LINTER)
	$(LINTER) fmt
	@clang-format-19 -i $(C_FILES)

generate: setup-tools
	go generate ./...

clean:
	rm -rf bin dist

setup: setup-test setup-tools

setup-go:
	@scripts/install-go $(GO_VERSION) "$(CACHED_GO)"
	@go mod download

setup-run: setup-go
	@scripts/install-packages $(RUN_PACKAGES)
	@scripts/fetch-kernel guest-6.12

setup-test: setup-go
	@scripts/install-packages $(TEST_PACKAGES)
	@scripts/fetch-kernel guest-6.1 guest-6.12 host-6.1 host-6.12
	@scripts/unpack-programs rsyslog rsyslog-gnutls prometheus

setup-tools: setup-go
	@scripts/install-packages $(TOOL_PACKAGES)

$(LINTER): tools/go.mod tools/go.sum | setup-go
	go -C tools build -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@
