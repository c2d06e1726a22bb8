// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
//
// Credits each CPU's counters to the cgroup that was running and to its watched ancestors.
// Needs no kernel headers and no CO-RE. Rebuild credit.bpf.o with ci/build-bpf.

typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

// These four agree with the Rust side.
#define MAX_EVENTS 32
#define MAX_WORDS (3 * MAX_EVENTS)
#define BANKS 2
#define FLUSH_FAILED 2
// Twice the depth that cgperf walks to, since levels count from the real root, above any cgroup namespace.
#define MAX_LEVELS 128
#define ENOENT 2
#define CURRENT_CPU 0xffffffff

struct perf_value { u64 counter, enabled, running; };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u32 (*const current_cpu)(void) = (void *)8;
static long (*const read_counter)(void *map, u64 index, struct perf_value *value, u32 size) = (void *)55;
static u64 (*const current_ancestor_id)(int level) = (void *)123;

// The loader sets these. The verifier takes them for constants and drops what they rule out.
const volatile u32 EVENTS = 1;
const volatile u32 WORDS = 3;
const volatile u32 SLOTS = 1;
// Bit N is set if event N leads a group. A cell holds, for each group, time enabled, time running and its values.
const volatile u32 LEADERS = 1;

struct cpu_state {
	u64 last[MAX_WORDS];
	u64 delta[MAX_WORDS];
	// Switches seen here, and the kernel's own count of them, to tell how many it ran no program for.
	u64 switches, switches_at_flush, kernel_switches_at_flush;
	// The bank being written. User space empties the other, so neither side needs a lock.
	u32 bank;
	u32 failed;
};

struct map { u32 type, key_size, value_size, max_entries, flags; };
enum { HASH = 1, ARRAY = 2, PERF_EVENT_ARRAY = 4, PERCPU_ARRAY = 6, MMAPABLE = 1 << 10 };

// Each event's counters by CPU. They cannot share a map, since aya cuts such a map down to one entry for each CPU.
#define EACH_EVENT(X) \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) \
	X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define DECLARE(name) struct map SECTION("maps") event_##name = { PERF_EVENT_ARRAY, 4, 4, 0, 0 };
EACH_EVENT(DECLARE)
DECLARE(switches)
// From a watched cgroup's id to its slot.
struct map SECTION("maps") slots = { HASH, 8, 4, 1, 0 };
// [cpu][BANKS][SLOTS][WORDS]
struct map SECTION("maps") cells = { ARRAY, 4, 8, 1, MMAPABLE };
struct map SECTION("maps") states = { PERCPU_ARRAY, 4, sizeof(struct cpu_state), 1, 0 };

INLINE void advance(struct cpu_state *state, u32 word, u64 now)
{
	if (word < MAX_WORDS) {
		state->delta[word] = now - state->last[word];
		state->last[word] = now;
	}
}

// Reads one event into the words from `word` on, and returns the next event's word.
INLINE u32 read_event(struct cpu_state *state, void *counters, u32 leads, u32 word)
{
	struct perf_value value;
	// A failed read zeroes the value. ENOENT is an event that this kind of core does not count.
	long error = read_counter(counters, CURRENT_CPU, &value, sizeof(value));

	if (error && error != -ENOENT)
		state->failed = 1;
	if (leads) {
		advance(state, word++, value.enabled);
		advance(state, word++, value.running);
	}
	advance(state, word, value.counter);
	return word + 1;
}

INLINE void credit(struct cpu_state *state)
{
	u32 word = 0, cpu = current_cpu();

#define READ(n) \
	if (n < EVENTS) \
		word = read_event(state, &event_##n, LEADERS >> n & 1, word);
	EACH_EVENT(READ)
	if (state->failed)
		return;

	for (int level = 0; level < MAX_LEVELS; level++) {
		u64 id = current_ancestor_id(level);
		if (!id)
			break;
		u32 *slot = map_lookup(&slots, &id);
		if (!slot)
			continue;
		u32 first = ((cpu * BANKS + state->bank) * SLOTS + *slot) * WORDS;
		for (word = 0; word < MAX_WORDS && word < WORDS; word++) {
			u32 index = first + word;
			u64 *cell = map_lookup(&cells, &index);
			if (!cell)
				return;
			*cell += state->delta[word];
		}
	}
}

// Runs as a CPU leaves one cgroup for another, while the outgoing task is still current.
SECTION("perf_event")
int on_switch(void *context)
{
	u32 zero = 0;
	struct cpu_state *state = map_lookup(&states, &zero);

	if (state) {
		state->switches++;
		credit(state);
	}
	return 0;
}

// Runs on each CPU before a read, so that a task that never yields is counted too.
// Returns the bank that is now at rest, with FLUSH_FAILED if it cannot be trusted.
SECTION("raw_tracepoint/flush")
int flush(void *context)
{
	u32 zero = 0;
	struct cpu_state *state = map_lookup(&states, &zero);
	struct perf_value kernel;

	if (!state)
		return FLUSH_FAILED;
	credit(state);
	if (read_counter(&event_switches, CURRENT_CPU, &kernel, sizeof(kernel)))
		state->failed = 1;

	// The kernel skips the program while another task on this CPU is inside a BPF map call.
	u64 happened = kernel.counter - state->kernel_switches_at_flush;
	u64 seen = state->switches - state->switches_at_flush;
	if (happened > seen + 1 + happened / 100)
		state->failed = 1;
	state->kernel_switches_at_flush = kernel.counter;
	state->switches_at_flush = state->switches;

	u32 result = state->bank | (state->failed ? FLUSH_FAILED : 0);
	state->bank ^= 1;
	state->failed = 0;
	return result;
}

// Gives the cgroup args[0] the slot args[1], or none if that is out of range. Returns 0 or an errno.
// A map call from user space could be preempted, and on_switch would be skipped on its CPU until it resumed.
SECTION("raw_tracepoint/assign")
int assign(u64 *args)
{
	u64 id = args[0];
	u32 slot = args[1];

	return -(slot < SLOTS ? map_update(&slots, &id, &slot, 0) : map_delete(&slots, &id));
}

char SECTION("license") licence[] = "Dual MIT/GPL";
