#!/bin/sh
# Installs Python, NVIDIA's bindings and the tools that test and lint the Python package
# into .cache/, unless they are there, and prints the folder of their programs.
# With -found it installs nothing, and fails if they are not there.
set -eu
packages="python=3.11 cuda-bindings=13.2 numpy=2.4 pytest=9.1 mypy=2.3 ruff=0.16 pip setuptools"
prefix=$PWD/.cache/python

if [ "$(cat "$prefix/packages" 2>/dev/null)" != "$packages" ]; then
	[ "${1:-}" != -found ] || exit 1
	conda=$(command -v micromamba || command -v mamba || command -v conda) || {
		echo "Python's test tools are not in $prefix, and there is no micromamba, mamba or conda to fetch them." >&2
		exit 1
	}
	rm -rf "$prefix"
	"$conda" create -q -y -p "$prefix" --override-channels -c conda-forge $packages >&2
	echo "$packages" >"$prefix/packages"
fi
echo "$prefix/bin"
