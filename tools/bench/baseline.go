//go:build cgo && linux

package main

/*
#cgo CFLAGS: -O2
#cgo LDFLAGS: -ldl -pthread
#cgo noescape device_get
#cgo nocallback device_get
#cgo nocallback launch_once
#include <stdlib.h>
#include "baseline.h"
*/
import "C"

import (
	"unsafe"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/lib/cublas"
)

func status(code C.int) error {
	if code != 0 {
		return cudadrv.Result(code)
	}
	return nil
}

func flag01(on bool) C.int {
	if on {
		return 1
	}
	return 0
}

func cLoad(path string) {
	text := C.CString(path)
	defer C.free(unsafe.Pointer(text))
	C.load(text)
}

func cUseContext(ctx cudadrv.Context) { C.use_context(C.uintptr_t(ctx)) }

func cDeviceGet(n int) error { return status(C.loop_device_get(C.int(n))) }

// cgoDeviceGet is the cheapest call that hand-written cgo can make.
func cgoDeviceGet(n int) error {
	for range n {
		var device C.int
		if code := C.device_get(&device, 0); code != 0 {
			return status(code)
		}
	}
	return nil
}

// cgoLaunch checks nothing. The caller makes the context current.
func cgoLaunch(k *highlevel.Kernel, s *highlevel.Stream, memory cudadrv.DevicePtr, n int) error {
	for range n {
		if code := C.launch_once(C.uintptr_t(k.Handle()), C.uintptr_t(s.Handle()), C.uint64_t(memory)); code != 0 {
			return status(code)
		}
	}
	return nil
}

func cLaunch(k *highlevel.Kernel, s *highlevel.Stream, memory cudadrv.DevicePtr, n int, wait bool) error {
	return status(C.loop_launch(C.uintptr_t(k.Handle()), C.uintptr_t(s.Handle()), C.uint64_t(memory), C.int(n), flag01(wait)))
}

func cLaunchThreads(k *highlevel.Kernel, streams []*highlevel.Stream, memory cudadrv.DevicePtr, n int) error {
	handles := make([]C.uintptr_t, len(streams))
	for i, s := range streams {
		handles[i] = C.uintptr_t(s.Handle())
	}
	return status(C.loop_launch_threads(C.uintptr_t(k.Handle()), &handles[0], C.int(len(handles)), C.uint64_t(memory), C.int(n)))
}

func cFollow(k *highlevel.Kernel, a, b *highlevel.Stream, e *highlevel.Event, memory cudadrv.DevicePtr, n int) error {
	handles := []C.uintptr_t{C.uintptr_t(a.Handle()), C.uintptr_t(b.Handle())}
	return status(C.loop_follow(C.uintptr_t(k.Handle()), &handles[0], C.uintptr_t(e.Handle()), C.uint64_t(memory), C.int(n)))
}

func cReplay(graph cudadrv.GraphExec, stream cudadrv.Stream, n int) error {
	return status(C.loop_replay(C.uintptr_t(graph), C.uintptr_t(stream), C.int(n)))
}

func cPool(p *highlevel.Pool, s *highlevel.Stream, size, n int) error {
	return status(C.loop_pool(C.uintptr_t(p.Handle()), C.uintptr_t(s.Handle()), C.size_t(size), C.int(n)))
}

func cCopy(gpu cudadrv.DevicePtr, host []byte, up, wait bool, n int) error {
	return status(C.loop_copy(C.uint64_t(gpu), unsafe.Pointer(&host[0]), C.size_t(len(host)), flag01(up), flag01(wait), C.int(n)))
}

func cOpen(handle *[64]byte, n int) error {
	return status(C.loop_open((*C.handle)(unsafe.Pointer(handle)), C.int(n)))
}

func cSignal(event cudadrv.Event, producer, consumer cudadrv.Stream, n int) error {
	return status(C.loop_signal(C.uintptr_t(event), C.uintptr_t(producer), C.uintptr_t(consumer), C.int(n)))
}

func cRally(mine, theirs cudadrv.Event, stream cudadrv.Stream, socket int, serves bool, n int) error {
	return status(C.loop_rally(C.uintptr_t(mine), C.uintptr_t(theirs), C.uintptr_t(stream), C.int(socket), flag01(serves), C.int(n)))
}

func blasStatus(code C.int) error {
	if code != 0 {
		return cublas.Status(code)
	}
	return nil
}

func cPrepareProduct(blasPath, ltPath string, stream cudadrv.Stream, side int) error {
	first, second := C.CString(blasPath), C.CString(ltPath)
	defer C.free(unsafe.Pointer(first))
	defer C.free(unsafe.Pointer(second))
	return blasStatus(C.prepare_product(first, second, C.uintptr_t(stream), C.int(side)))
}

func cProduct(prepared bool, a, b, c cudadrv.DevicePtr, n int) error {
	return blasStatus(C.loop_product(flag01(prepared), C.uint64_t(a), C.uint64_t(b), C.uint64_t(c), C.int(n)))
}
