// Mmap adds two vectors that each lie in one address range over several GPUs.
package main

import (
	"context"
	"fmt"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
	"github.com/cubind/cubind/highlevel"
)

func main() { example.Main("Adds two vectors that are striped over GPUs and host memory.", run) }

func run(n int) error {
	ctx := context.Background()
	gpus, err := highlevel.OpenAll()
	if err != nil {
		return err
	}
	for _, gpu := range gpus {
		defer gpu.Close()
	}
	striping, err := plan(gpus)
	if err != nil {
		return err
	}
	k, err := kernels.LoadKernels(gpus[0])
	if err != nil {
		return err
	}
	defer k.Close()
	stream, err := gpus[0].NewStream()
	if err != nil {
		return err
	}
	defer stream.Close()

	a, b := example.Vectors(n)
	sum := make([]float32, n)
	var striped [3]*highlevel.Striped[float32]
	for i, host := range [][]float32{a, b, sum} {
		if striped[i], err = highlevel.AllocStriped[float32](n, striping); err != nil {
			return err
		}
		defer striped[i].Close()
		if err := striped[i].Upload(ctx, host); err != nil {
			return err
		}
	}
	fmt.Printf("%d bytes in a range of %d:\n", striped[0].Size(), striped[0].Reserved())
	for _, stripe := range striped[0].Stripes() {
		fmt.Printf("  %+v\n", stripe)
	}

	if err := k.Add(stream, highlevel.Cover(n, 256), striped[0].View, striped[1].View, striped[2].View, int32(n)); err != nil {
		return err
	}
	if err := striped[2].Download(ctx, sum); err != nil {
		return err
	}
	return example.CheckSum(a, b, sum)
}

// plan puts a stripe on every GPU that the first can reach, and one on the host.
func plan(gpus []*highlevel.Device) (highlevel.Striping, error) {
	resident, err := gpus[0].Backers(gpus)
	if len(resident) == 1 {
		resident = append(resident, resident[0])
	}
	striping := highlevel.Striping{Resident: resident, Mapping: gpus[:1]}
	if p := gpus[0].Properties(); p.Can.StripeHost {
		striping.HostNodes = []int{p.HostNode}
	}
	return striping, err
}
