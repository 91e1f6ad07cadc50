#!/usr/bin/env bash
# Runs every test that this machine can run, and lists the reasons for any skip.
set -uo pipefail
log=$(mktemp)
trap 'rm -f "$log"' EXIT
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

run CGO_ENABLED=0 go test ./...
if command -v gcc >/dev/null; then
	# The generator and the tests that only build other programs gain nothing from these two.
	packages=$(go list ./... | grep -vE '/(tools|examples|internal/abitest)|cubind$')
	run CGO_ENABLED=1 go test -race $packages
	run CGO_ENABLED=1 GOEXPERIMENT=cgocheck2 go test -gcflags=-d=checkptr ./cudadrv
elif [ -n "${CI:-}" ]; then
	echo "gcc is missing" && status=1
else
	echo "Skipped the race detector: it needs gcc."
fi

echo "Skipped, by reason:"
grep -E '\.go:[0-9]+: (no GPU|.* is missing)' "$log" | sed -E 's/^.*\.go:[0-9]+: //' | cut -c1-140 | sort | uniq -c
count() { grep -cE "^ *--- $1" "$log"; }
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
exit $status
