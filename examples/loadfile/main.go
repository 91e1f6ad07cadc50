// Loadfile loads a file to the GPU, shows the progress and the rate, and verifies the bytes.
package main

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/highlevel"
)

var direct = flag.Bool("direct", false, "bypass the page cache")

func main() {
	example.TakesArgument = true
	example.Main("Loads a file to the GPU and verifies it. Name the file after the flags; otherwise it makes one of n 64-byte elements.", run)
}

func run(n int) error {
	ctx := context.Background()
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	file, size, err := open(flag.Args(), 64*int64(n))
	if err != nil {
		return err
	}
	defer file.Close()
	buffer, err := highlevel.Alloc[byte](dev, int(size))
	if err != nil {
		return err
	}
	defer buffer.Close()

	began, shown := time.Now(), int64(0)
	err = buffer.Load(ctx, file, highlevel.LoadOptions{Direct: *direct, Progress: func(done, total int64) {
		if tenths := done * 10 / total; tenths > shown {
			shown = tenths
			fmt.Printf("%d%% ", 10*tenths)
		}
	}})
	if err != nil {
		return err
	}
	fmt.Printf("\n%d bytes at %.1f GB/s, with the pinned memory still to allocate\n", size, float64(size)/1e9/time.Since(began).Seconds())

	onDisk, onGPU := crc32.NewIEEE(), crc32.NewIEEE()
	if _, err := io.Copy(onDisk, io.NewSectionReader(file, 0, size)); err != nil {
		return err
	}
	if _, err := buffer.DownloadTo(ctx, onGPU); err != nil {
		return err
	}
	if onDisk.Sum32() != onGPU.Sum32() {
		return fmt.Errorf("the checksum is %08x on the GPU and %08x on disk", onGPU.Sum32(), onDisk.Sum32())
	}
	return nil
}

// open opens the named file, or makes a nameless one of random bytes.
func open(names []string, size int64) (*os.File, int64, error) {
	if len(names) > 0 {
		info, err := os.Stat(names[0])
		if err != nil {
			return nil, 0, err
		} else if len(names) > 1 || !info.Mode().IsRegular() {
			return nil, 0, fmt.Errorf("name one regular file, after the flags, not %q", names)
		}
		file, err := os.Open(names[0])
		return file, info.Size(), err
	}
	file, err := os.CreateTemp("", "cubind-load-")
	if err != nil {
		return nil, 0, err
	}
	defer os.Remove(file.Name())
	if _, err := io.CopyN(file, rand.NewChaCha8([32]byte{}), size); err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, size, nil
}
