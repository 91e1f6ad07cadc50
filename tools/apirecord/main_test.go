package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/testenv"
)

func TestThePublicAPIIsAsRecorded(t *testing.T) {
	require.NoError(t, run(testenv.Root(t), true))
}

func TestAChangeFailsTheCheckUntilItIsRecorded(t *testing.T) {
	file := filepath.Join(t.TempDir(), "api.txt")
	require.NoError(t, update(file, "func Old()\n", false))
	require.ErrorContains(t, update(file, "func New()\n", true), "make api")
	require.NoError(t, update(file, "func New()\n", false))
	require.NoError(t, update(file, "func New()\n", true))
}
