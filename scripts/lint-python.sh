#!/bin/sh
# Lints the Python package, its tests and its example, and checks their types.
set -eu
bin=$(scripts/python.sh)
cd python
files=". ../examples/pytorch"
"$bin/ruff" check -q --config pyproject.toml $files
"$bin/ruff" format -q --diff --config pyproject.toml $files
"$bin/mypy" cubind tests ../examples/pytorch
