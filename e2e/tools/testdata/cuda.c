// Does what the CUDA driver does at start-up, short of talking to a GPU.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *idle(void *unused)
{
	pause();
	return unused;
}

int main(void)
{
	char path[64], text[16] = "";

	int memory = memfd_create("cuda", 0);
	if (memory < 0 || ftruncate(memory, 4096))
		err(1, "memfd");
	char *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	if (shared == MAP_FAILED)
		err(1, "mmap");
	strcpy(shared, "shared");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", memory);
	if (read(open(path, O_RDWR), text, sizeof(text) - 1) < 0)
		err(1, "%s", path);
	printf("memfd %s\n", text);

	// For another thread, the C library goes through /proc/self/task/N/comm.
	pthread_t thread;
	if (pthread_create(&thread, NULL, idle, NULL) || pthread_setname_np(thread, "cuda-worker") ||
	    pthread_getname_np(thread, text, sizeof(text)))
		errx(1, "the thread could not be named");
	printf("thread %s\n", text);
	return 0;
}
