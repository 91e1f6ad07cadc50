package testenv

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Stdout returns what Go or C writes to the process's standard output during fn.
func Stdout(t testing.TB, fn func()) []byte {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	check(err)
	defer file.Close()
	saved, err := syscall.Dup(syscall.Stdout)
	check(err)
	check(syscall.Dup3(int(file.Fd()), syscall.Stdout, 0))
	defer func() {
		check(syscall.Dup3(saved, syscall.Stdout, 0))
		check(syscall.Close(saved))
	}()
	fn()
	return ReadFile(t, file.Name())
}
