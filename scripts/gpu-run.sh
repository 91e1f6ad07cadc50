#!/bin/sh
# Runs the bundle on a GPU host: run.sh [test|examples|bench] [flags for each program]
set -u
cd "$(dirname "$0")" || exit 1
export CUBIND_TEST_REQUIRE_GPU=1
failed=

unpacked=$(mktemp -d) || exit 1
trap 'rm -rf "$unpacked"' EXIT

each() {
	if [ -f "$folder.tar.gz" ]; then
		tar -C "$unpacked" -xzf "$folder.tar.gz" || exit 1
		folder=$unpacked/$folder
	fi
	for program in "$folder"/*; do
		echo "== ${program##*/} $*"
		"$program" "$@"
		status=$?
		if [ $status -eq 77 ] && [ "${program##*/}" = p2p ]; then
			"$program" -same-device "$@"
			status=$?
		fi
		[ $status -eq 0 ] || [ $status -eq 77 ] || failed="$failed ${program##*/}"
	done
}

what=${1:-all}
[ $# -eq 0 ] || shift
case $what in
test | examples | bench) folder=$what && each "$@" ;;
all) for folder in test examples bench; do each; done ;;
*)
	echo "usage: run.sh [test|examples|bench] [flags]" >&2
	exit 2
	;;
esac
[ -z "$failed" ] || {
	echo "FAILED:$failed"
	exit 1
}
echo PASSED
