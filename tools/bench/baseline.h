#include <stddef.h>
#include <stdint.h>

// Handles and GPU addresses are plain integers here. Each loop returns the first failing status.

#define TRY(call) do { int status = (call); if (status) return status; } while (0)

typedef struct { unsigned char bytes[64]; } handle;

void load(const char *path);
void use_context(uintptr_t ctx);
int make_current(void);
int prepare_product(const char *blasPath, const char *lightPath, uintptr_t stream, int side);

int device_get(int *device, int ordinal);
int launch_once(uintptr_t kernel, uintptr_t stream, uint64_t memory);
int loop_device_get(int n);
int loop_launch(uintptr_t kernel, uintptr_t stream, uint64_t memory, int n, int wait);
int loop_follow(uintptr_t kernel, const uintptr_t *streams, uintptr_t event, uint64_t memory, int n);
int loop_launch_threads(uintptr_t kernel, const uintptr_t *streams, int threads, uint64_t memory, int n);
int loop_replay(uintptr_t graph, uintptr_t stream, int n);
int loop_product(int prepared, uint64_t a, uint64_t b, uint64_t c, int n);
int loop_pool(uintptr_t pool, uintptr_t stream, size_t size, int n);
int loop_copy(uint64_t gpu, void *host, size_t size, int up, int wait, int n);
int loop_open(const handle *h, int n);
int loop_signal(uintptr_t event, uintptr_t producer, uintptr_t consumer, int n);
int loop_rally(uintptr_t mine, uintptr_t theirs, uintptr_t stream, int socket, int serves, int n);
