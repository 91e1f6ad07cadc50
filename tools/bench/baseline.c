//go:build cgo && linux

// The loops that a C program would run. Go calls each once for a whole measurement.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "baseline.h"

static int (*deviceGet)(int *, int);
static int (*setCurrent)(uintptr_t);
static int (*launch)(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, uintptr_t, void **, void **);
static int (*synchronize)(uintptr_t);
static int (*allocAsync)(uint64_t *, size_t, uintptr_t, uintptr_t);
static int (*freeAsync)(uint64_t, uintptr_t);
static int (*upload)(uint64_t, const void *, size_t);
static int (*download)(void *, uint64_t, size_t);
static int (*openHandle)(uint64_t *, handle, unsigned);
static int (*closeHandle)(uint64_t);
static int (*record)(uintptr_t, uintptr_t);
static int (*after)(uintptr_t, uintptr_t, unsigned);
static int (*replay)(uintptr_t, uintptr_t);
static uintptr_t context;

void load(const char *path) {
	void *library = dlopen(path, RTLD_NOW);
	deviceGet = dlsym(library, "cuDeviceGet");
	setCurrent = dlsym(library, "cuCtxSetCurrent");
	launch = dlsym(library, "cuLaunchKernel");
	synchronize = dlsym(library, "cuStreamSynchronize");
	allocAsync = dlsym(library, "cuMemAllocFromPoolAsync");
	freeAsync = dlsym(library, "cuMemFreeAsync");
	upload = dlsym(library, "cuMemcpyHtoD_v2");
	download = dlsym(library, "cuMemcpyDtoH_v2");
	openHandle = dlsym(library, "cuIpcOpenMemHandle_v2");
	closeHandle = dlsym(library, "cuIpcCloseMemHandle");
	record = dlsym(library, "cuEventRecord");
	after = dlsym(library, "cuStreamWaitEvent");
	replay = dlsym(library, "cuGraphLaunch");
}

void use_context(uintptr_t ctx) { context = ctx; }

int make_current(void) { return setCurrent(context); }

int device_get(int *device, int ordinal) { return deviceGet(device, ordinal); }

int loop_device_get(int n) {
	for (int device; n > 0; n--) TRY(deviceGet(&device, 0));
	return 0;
}

int launch_once(uintptr_t kernel, uintptr_t stream, uint64_t memory) {
	int one = 1;
	uint64_t source = memory + 4;
	void *args[] = {&memory, &source, &one};
	return launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, args, 0);
}

int loop_launch(uintptr_t kernel, uintptr_t stream, uint64_t memory, int n, int wait) {
	int one = 1;
	uint64_t source = memory + 4;
	void *args[] = {&memory, &source, &one};
	TRY(setCurrent(context));
	for (; n > 0; n--) {
		TRY(launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, args, 0));
		if (wait) TRY(synchronize(stream));
	}
	return 0;
}

// Each launch follows the one before, which is on the other of two streams.
int loop_follow(uintptr_t kernel, const uintptr_t *streams, uintptr_t event, uint64_t memory, int n) {
	TRY(setCurrent(context));
	for (int i = 0; i < n; i++) {
		TRY(record(event, streams[(i + 1) % 2]));
		TRY(after(streams[i % 2], event, 0));
		TRY(launch_once(kernel, streams[i % 2], memory));
	}
	return 0;
}

int loop_replay(uintptr_t graph, uintptr_t stream, int n) {
	TRY(setCurrent(context));
	for (; n > 0; n--) {
		TRY(replay(graph, stream));
		TRY(synchronize(stream));
	}
	return 0;
}

struct job { pthread_t thread; uintptr_t kernel, stream; uint64_t memory; int n, status; };

static void *run_job(void *p) {
	struct job *j = p;
	j->status = loop_launch(j->kernel, j->stream, j->memory, j->n, 0);
	return 0;
}

int loop_launch_threads(uintptr_t kernel, const uintptr_t *streams, int threads, uint64_t memory, int n) {
	struct job jobs[threads];
	int started = 0, status = 0;
	for (; started < threads; started++) {
		jobs[started] = (struct job){0, kernel, streams[started], memory + 8 * started, n, 0};
		if ((status = pthread_create(&jobs[started].thread, 0, run_job, &jobs[started]))) break;
	}
	for (int i = 0; i < started; i++) {
		pthread_join(jobs[i].thread, 0);
		if (!status) status = jobs[i].status;
	}
	return status;
}

int loop_pool(uintptr_t pool, uintptr_t stream, size_t size, int n) {
	TRY(setCurrent(context));
	for (uint64_t memory; n > 0; n--) {
		TRY(allocAsync(&memory, size, pool, stream));
		TRY(freeAsync(memory, stream));
	}
	return 0;
}

int loop_copy(uint64_t gpu, void *host, size_t size, int up, int wait, int n) {
	TRY(setCurrent(context));
	for (; n > 0; n--) {
		TRY(up ? upload(gpu, host, size) : download(host, gpu, size));
		if (wait || n == 1) TRY(synchronize(0));
	}
	return 0;
}

int loop_open(const handle *h, int n) {
	TRY(setCurrent(context));
	for (uint64_t memory; n > 0; n--) {
		TRY(openHandle(&memory, *h, 1));
		TRY(closeHandle(memory));
	}
	return 0;
}

int loop_signal(uintptr_t event, uintptr_t producer, uintptr_t consumer, int n) {
	TRY(setCurrent(context));
	for (; n > 0; n--) {
		TRY(record(event, producer));
		TRY(after(consumer, event, 0));
		TRY(synchronize(consumer));
	}
	return 0;
}

int loop_rally(uintptr_t mine, uintptr_t theirs, uintptr_t stream, int socket, int serves, int n) {
	const int failed = 999;
	TRY(setCurrent(context));
	for (char byte = 0; n > 0; n--) {
		for (int half = 0; half < 2; half++) {
			if (half != serves) {
				TRY(record(mine, stream));
				if (write(socket, &byte, 1) != 1) return failed;
			} else {
				if (read(socket, &byte, 1) != 1) return failed;
				TRY(after(stream, theirs, 0));
			}
		}
		if (serves) TRY(synchronize(stream));
	}
	return 0;
}
