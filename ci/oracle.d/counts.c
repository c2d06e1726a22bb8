// Preloaded into perf by ci/oracle. It stands in for the kernel's counters, and says which ones perf opened.
//
// COUNTS lists what each event reads, as " TYPE:CONFIG=COUNT", with the first two in hexadecimal. Others read 0.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_DESCRIPTORS 1024
#define SECOND_NS 1000000000
#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

static struct counter {
	int is_open, leader;
	uint64_t count, read_format;
} counters[MAX_DESCRIPTORS];

static int is_counter(int fd)
{
	return fd >= 0 && fd < MAX_DESCRIPTORS && counters[fd].is_open;
}

static int open_counter(const struct perf_event_attr *attr, int leader)
{
	int fd = memfd_create("counter", MFD_CLOEXEC);
	char key[40];
	const char *entry;

	if (fd < 0 || fd >= MAX_DESCRIPTORS)
		abort();
	snprintf(key, sizeof(key), " %x:%llx=", attr->type, attr->config);
	fprintf(stderr, "opened%s\n", key);
	entry = strstr(getenv("COUNTS"), key);
	counters[fd] = (struct counter){
		.is_open = 1,
		.leader = leader < 0 ? fd : leader,
		.count = entry ? strtoull(entry + strlen(key), NULL, 10) : 0,
		.read_format = attr->read_format,
	};
	return fd;
}

long syscall(long number, ...)
{
	long args[6];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		args[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open)
		return open_counter((const void *)args[0], args[3]);
	return REAL(syscall)(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

// Every counter ran for all of one second.
ssize_t read(int fd, void *buffer, size_t size)
{
	uint64_t *words = buffer, format;
	size_t length = 1;

	if (!is_counter(fd))
		return REAL(read)(fd, buffer, size);
	format = counters[fd].read_format;
	words[0] = format & PERF_FORMAT_GROUP ? 0 : counters[fd].count;
	if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
		words[length++] = SECOND_NS;
	if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		words[length++] = SECOND_NS;
	for (int member = 0; member < MAX_DESCRIPTORS; member++) {
		int is_read = format & PERF_FORMAT_GROUP ? counters[member].leader == fd : member == fd;

		if (!is_counter(member) || !is_read)
			continue;
		if (format & PERF_FORMAT_GROUP) {
			words[0]++;
			words[length++] = counters[member].count;
		}
		if (format & PERF_FORMAT_ID)
			words[length++] = member;
	}
	return length * sizeof(*words);
}

int ioctl(int fd, unsigned long request, void *argument)
{
	if (!is_counter(fd))
		return REAL(ioctl)(fd, request, argument);
	if (request == PERF_EVENT_IOC_ID)
		*(uint64_t *)argument = fd;
	return 0;
}

int close(int fd)
{
	if (is_counter(fd))
		counters[fd].is_open = 0;
	return REAL(close)(fd);
}
