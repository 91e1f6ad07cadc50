// Devicequery prints what a bug report needs: the libraries and their versions,
// each GPU and its capabilities, and the peer matrix.
package main

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudart"
	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/nvrtc"
)

func main() {
	example.Main("Prints the libraries, the GPUs, their capabilities and the peer matrix.", run)
}

func run(int) error {
	fmt.Printf("%s %s/%s, bindings for CUDA %s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, versionText(cudadrv.HeaderVersion))
	library("driver", cudadrv.LibraryPath, cudadrv.DriverGetVersion)
	library("runtime", cudart.LibraryPath, cudart.RuntimeGetVersion)
	library("NVRTC", nvrtc.LibraryPath, func() (int32, error) {
		major, minor, err := nvrtc.Version()
		return 1000*major + 10*minor, err
	})

	devices, err := highlevel.Devices()
	if err != nil {
		return err
	}
	for _, p := range devices {
		fmt.Printf("GPU %d: %s, %s, %d MiB, %d multiprocessors, NUMA node %d\n", p.Ordinal, p.Name, p.Arch(), p.Memory>>20, p.Multiprocessors, p.HostNode)
		fmt.Printf("  %v\n  %+v\n", p.UUID, p.Can)
	}
	matrix, err := highlevel.PeerMatrix()
	for from, row := range matrix {
		fmt.Printf("GPU %d can access:", from)
		for to, can := range row {
			if can {
				fmt.Print(" ", to)
			}
		}
		fmt.Println()
	}
	return err
}

func library(name string, path func() (string, error), version func() (int32, error)) {
	file, err := path()
	var v int32
	if err == nil {
		v, err = version()
	}
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		fmt.Printf("%s: %s\n", name, strings.TrimSpace(file+" "+first))
		return
	}
	fmt.Printf("%s: CUDA %s, %s\n", name, versionText(v), file)
}

func versionText(v int32) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }
