package vmm

import (
	"fmt"
	"os"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// Export returns a descriptor for each stripe from first up to end. They must stay mapped
// meanwhile, but the rest of the range may change.
func (s *Range) Export(first, end int) (files []*os.File, err error) {
	for i := first; i < end && err == nil; i++ {
		var handle cudadrv.MemGenericAllocationHandle
		if handle, err = cudadrv.MemRetainAllocationHandle(s.At(i)); err != nil {
			break
		}
		var fd int32
		if fd, err = cudadrv.MemExportToFD(handle, 0); err == nil {
			files = append(files, sys.Own(fd, "exported"))
		}
		err = errs.Join(err, cudadrv.MemRelease(handle))
	}
	if err != nil {
		ipcsock.CloseFiles(files)
		return nil, err
	}
	return files, nil
}

// MapFiles maps one more stripe for each descriptor, or none. It does not keep the files.
func (s *Range) MapFiles(files []*os.File, grant cudadrv.MemAccessDesc) error {
	before := s.Count
	return s.Grow(before+len(files), func(stripe int) (cudadrv.MemGenericAllocationHandle, error) {
		handle, err := cudadrv.MemImportFromFD(int32(files[stripe-before].Fd()))
		if err != nil {
			err = fmt.Errorf("stripe %d: %w", stripe, err)
		}
		return handle, err
	}, []cudadrv.MemAccessDesc{grant})
}
