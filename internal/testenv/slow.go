//go:build slow

package testenv

// Slow says whether the slow passes run. make test-all sets the build tag that turns them on.
const Slow = true
