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

func TestAnAdditionIsRecordedAndABreakIsRefused(t *testing.T) {
	root := testenv.Clone(t)
	file := filepath.Join(root, "nvrtc/compile.go")
	testenv.Replace(t, file, "	Flags []string\n", "	Flags []string\n	Fresh bool\n")
	require.ErrorContains(t, run(root, true), "make api")
	require.NoError(t, run(root, false))
	require.NoError(t, run(root, true))

	testenv.Replace(t, file, "Fresh bool", "Fresh int")
	require.ErrorContains(t, run(root, false), "field Options.Fresh bool")
}
