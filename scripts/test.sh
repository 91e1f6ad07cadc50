#!/usr/bin/env bash
# Runs the tests that this machine can run, and lists the reasons for any skip.
# With the argument "slow" it also runs the slow passes.
set -uo pipefail
tags=${1:-}
log=$(mktemp)
export CUBIND_CACHE_DIR=$log.cache
trap 'rm -rf "$log" "$log.cache"' EXIT
status=0

run() {
	echo "== $*"
	env "$@" -v -timeout 40m >"$log.one" 2>&1
	local result=$?
	if [ $result -eq 0 ]; then
		grep -E '^ok' "$log.one"
	else
		status=1
		grep -vE '^ *(=== |--- PASS|--- SKIP)|no test files' "$log.one"
	fi
	cat "$log.one" >>"$log"
	rm -f "$log.one"
}

run CGO_ENABLED=0 go test -tags "$tags" ./...
if command -v gcc >/dev/null; then
	packages="./highlevel ./highlevel/libnvm ./highlevel/collective/... ./highlevel/internal/lease ./highlevel/internal/poll ./highlevel/internal/track ./highlevel/internal/reap ./cudatest"
	# The quick pass leaves out what is slow under the detector and has one goroutine, and the repeats for the oldest driver.
	skip='Behind$|LosesNothing$|OddSizes|Stripes|KeepsItsAddress|AccessCanBe|AReaderAndAWriter|AlignedWindow|ManyLive|DriverFails|./simulator_12.4|././simulator_12.4'
	[ -z "$tags" ] || skip='^$'
	# The generator, the comparison with a GPU and the tests that only build other programs gain nothing from the race detector.
	[ -z "$tags" ] || packages=$(go list ./... | grep -vE '/(tools|examples|internal/testenv/abitest|parity)|cubind$')
	# By default the detector holds up the exit of every child process for a second.
	run CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -tags "$tags" -race -skip "$skip" $packages
	[ -z "$tags" ] || run CGO_ENABLED=1 GOEXPERIMENT=cgocheck2 go test -gcflags=-d=checkptr ./cudadrv
	run CGO_ENABLED=1 go test ./tools/bench # it builds only with cgo
elif [ -n "${CI:-}" ]; then
	echo "gcc is missing" && status=1
else
	echo "Skipped the race detector: it needs gcc."
fi

# The Python package's tests run on the simulator, which gcc builds as a library.
if python=$(scripts/python.sh -found) && command -v gcc >/dev/null; then
	echo "== pytest"
	(cd python && "$python/python" -m pytest -q -rs) || status=1
elif [ -n "${CI:-}" ]; then
	echo "Python's test tools are missing: run make toolkits" && status=1
else
	echo "Skipped the Python package: it needs gcc, and make toolkits."
fi

echo "Go tests skipped, by reason:"
grep -E '\.go:[0-9]+: (no GPU|.* is missing)' "$log" | sed -E 's/^.*\.go:[0-9]+: //' | cut -c1-140 | sort | uniq -c
count() { grep -cE "^ *--- $1" "$log"; }
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
exit $status
