#!/bin/sh
# Builds internal/testenv/oldpeer against the release that has only version 1 of the IPC protocol.
# It prints the program's path.
set -eu
release=a901564
source=internal/testenv/oldpeer
tree=$PWD/.cache/release-$release

if [ ! -f "$tree/go.mod" ]; then
	git cat-file -e "$release^{commit}" || {
		echo "The commit $release is not in this checkout. Fetch the whole history." >&2
		exit 1
	}
	mkdir -p .cache
	unpacked=$(mktemp -d "$tree.XXXXXX")
	git archive $release | tar -x -C "$unpacked"
	mv -T "$unpacked" "$tree" || rm -r "$unpacked" # another run was quicker
fi
mkdir -p "$tree/$source"
cp $source/main.go "$tree/$source/"
CGO_ENABLED=0 go -C "$tree" build -buildvcs=false -trimpath -ldflags='-s -w' -o oldpeer ./$source
echo "$tree/oldpeer"
