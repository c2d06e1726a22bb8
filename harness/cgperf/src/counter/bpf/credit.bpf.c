// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
//
// Credits each CPU's counters to cgroups, and reports cgroups as they are made and removed.
//
// A *turn* is a stretch of one CPU's time in one cgroup. When a turn ends, what the counters grew by is added to the
// record of the cgroup in which it began. Each CPU keeps its records in a log with two banks: it writes one while user
// space reads the other, so neither needs a lock. A record names the cgroup and all its ancestors, so no cgroup has to
// be registered first, and a switch costs the same at any depth.
//
// No kernel headers are needed: the loader finds the few fields below in the kernel's BTF.
// Rebuild credit.bpf.o with ci/build-bpf.

typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define KERNEL_STRUCT struct __attribute__((preserve_access_index))

struct cgroup;
KERNEL_STRUCT kernfs_node { const char *name; u64 id; };
KERNEL_STRUCT cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
KERNEL_STRUCT cgroup_root { int hierarchy_id; };
KERNEL_STRUCT cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; struct cgroup_root *root; };
KERNEL_STRUCT css_set { struct cgroup *dfl_cgrp; };
KERNEL_STRUCT signal_struct { int nr_threads; };
KERNEL_STRUCT sched_entity { u64 exec_start, sum_exec_runtime, prev_sum_exec_runtime; };
KERNEL_STRUCT task_struct { int pid; struct sched_entity se; struct css_set *cgroups; struct signal_struct *signal; };

// From here to the maps, everything agrees with log.rs and tree_events.rs.
#define MAX_EVENTS 32
#define MAX_WORDS (3 * MAX_EVENTS)
#define BANKS 2
// Twice the depth that cgperf walks to, since levels count from the real root, above any cgroup namespace.
#define MAX_LEVELS 128

// The first words of `record_log`. The banks follow, CPU by CPU.
// From SELF_MOVERS on, they are the ids of tasks that have lately moved themselves, each in the place of its low bits.
enum { FLUSH_REQUESTED, FIRST_MOVE_NS, TREE_EVENTS_LOST, SELF_MOVERS = 8, CONTROL_WORDS = SELF_MOVERS + 64 };
// A record: these words, then WORDS of counts, then the ids of the cgroup and of each ancestor.
enum { LEVELS, FLAGS, MISPLACED_NS, HEADER_WORDS };
enum { READ_FAILED = 1, SWITCH_MISSED = 2, SWITCH_INFERRED = 4 };
// What flush() adds to the number of words in the bank that it leaves.
#define SECOND_BANK (1u << 31)
#define BANK_OVERFLOWED (1u << 30)

struct tree_event {
	u64 id;
	u64 time_ns;
	// 0 for a cgroup that was removed, whose name is left out.
	u64 parent_id;
	char name[258];
};

// The loader sets these. The verifier takes them for constants and drops what they rule out.
const volatile u32 EVENTS = 1;
// For each group: time enabled, time running, then its values.
const volatile u32 WORDS = 3;
// Bit N is set if event N leads a group.
const volatile u32 LEADERS = 1;
const volatile u32 BANK_WORDS = 1;
// A power of two.
const volatile u32 INDEX_ENTRIES = 1;
// Whether the kernel lets a program read a counter's times.
const volatile u32 HAS_TIMES = 1;

#define ENOENT 2
#define CURRENT_CPU 0xffffffff
#define MAX_PROBES 4
#define BRIEF_NS 1000000
#define RING_UNREAD 0
#define RING_SIZE 1

struct perf_value { u64 counter, enabled, running; };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static u64 (*const monotonic_ns)(void) = (void *)5;
static u32 (*const current_cpu)(void) = (void *)8;
static u64 (*const read_count)(void *map, u64 index) = (void *)22;
static long (*const read_count_and_times)(void *map, u64 index, struct perf_value *value, u32 size) = (void *)55;
static long (*const read_kernel_string)(void *to, u32 size, const void *from) = (void *)115;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
static struct task_struct *(*const current_task)(void) = (void *)158;

struct cpu_state {
	// The cgroup in which the turn began, and the place of its record in `record_log`; 0 if there was no room for one.
	u64 owner;
	u32 record;
	// The task that last came onto the CPU.
	int pid;
	// Counts flushes. Its lowest bit is the bank being written.
	u32 generation;
	u32 used_words;
	u32 overflowed;
	// Whether `last` is out of date for some counter.
	u32 last_read_failed;
	// When the turn began, on a kernel without HAS_TIMES.
	u64 last_ns;
	// The same, or up to a tick earlier, by the scheduler's clock.
	u64 began;
	// A turn whose task was found in another cgroup before any move was announced: the records of both cgroups, the
	// task, and the turn's length, which is 0 if there is no such turn.
	struct { u32 records[2]; int pid; u64 ns; } doubt;
	u64 last[MAX_WORDS];
};

// Where a cgroup's record is. Entries of an earlier generation are free.
struct index_entry { u64 id; u32 generation, record; };

struct map { u32 type, key_size, value_size, max_entries, flags; };
enum { ARRAY = 2, PERF_EVENT_ARRAY = 4, PERCPU_ARRAY = 6, RINGBUF = 27, MMAPABLE = 1 << 10 };

// Each event's counters by CPU. They cannot share a map, since aya cuts such a map down to one entry for each CPU.
#define EACH_EVENT(X) \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) \
	X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define DECLARE(name) struct map SECTION("maps") event_##name = { PERF_EVENT_ARRAY, 4, 4, 0, 0 };
EACH_EVENT(DECLARE)
// The loader sets the sizes of record_log, record_index and tree_events.
struct map SECTION("maps") record_log = { ARRAY, 4, 8, 1, MMAPABLE };
// INDEX_ENTRIES for each CPU.
struct map SECTION("maps") record_index = { ARRAY, 4, sizeof(struct index_entry), 1, 0 };
struct map SECTION("maps") states = { PERCPU_ARRAY, 4, sizeof(struct cpu_state), 1, 0 };
struct map SECTION("maps") tree_events = { RINGBUF, 0, 0, 1, 0 };
struct map SECTION("maps") flush_requests = { RINGBUF, 0, 0, 1 << 12, 0 };

INLINE u64 *log_word(u32 place)
{
	return map_lookup(&record_log, &place);
}

INLINE void set_word(u32 place, u64 value)
{
	u64 *word = log_word(place);

	if (word)
		*word = value;
}

INLINE struct cpu_state *own_state(void)
{
	u32 zero = 0;

	return map_lookup(&states, &zero);
}

INLINE struct cgroup *cgroup_of(struct task_struct *task)
{
	return task->cgroups->dfl_cgrp;
}

// Wakes user space, once until it has flushed.
INLINE void request_flush(void)
{
	u64 *requested = log_word(FLUSH_REQUESTED);
	u64 nothing = 0;

	if (requested && !*requested) {
		*requested = 1;
		ring_output(&flush_requests, &nothing, sizeof(nothing), 0);
	}
}

INLINE u64 *self_mover(int pid)
{
	return log_word(SELF_MOVERS + (pid & (CONTROL_WORDS - SELF_MOVERS - 1)));
}

INLINE void add_to_record(u32 record, u32 offset, u64 amount)
{
	u64 *word = record ? log_word(record + offset) : 0;

	if (word)
		*word += amount;
}

INLINE void flag_record(struct cpu_state *state, u64 flag)
{
	u64 *flags = state->record ? log_word(state->record + FLAGS) : 0;

	if (flags)
		*flags |= flag;
}

INLINE void credit_word(struct cpu_state *state, u32 word, u64 now)
{
	if (word < MAX_WORDS) {
		add_to_record(state->record, HEADER_WORDS + word, now - state->last[word]);
		state->last[word] = now;
	}
}

// Credits one event to the words from `word` on, and returns the next event's word.
INLINE u32 credit_event(struct cpu_state *state, void *counters, u32 leads, u32 word)
{
	struct perf_value value;
	long error;

	if (HAS_TIMES) {
		error = read_count_and_times(counters, CURRENT_CPU, &value, sizeof(value));
	} else {
		// User space checks that the group was never off the PMU.
		value.counter = read_count(counters, CURRENT_CPU);
		value.enabled = value.running = state->last_ns;
		error = value.counter > -4096ull ? value.counter : 0;
	}
	if (!error) {
		if (leads) {
			credit_word(state, word, value.enabled);
			credit_word(state, word + 1, value.running);
		}
		credit_word(state, word + 2 * leads, value.counter);
	} else if (error != -ENOENT) {
		// ENOENT is an event that this kind of core does not count.
		state->last_read_failed = 1;
	}
	return word + 2 * leads + 1;
}

// Adds what the counters have grown by to the owner's record.
static __attribute__((noinline)) void end_turn(struct cpu_state *state)
{
	u32 word = 0;
	u32 failed_before = state->last_read_failed;

	state->last_read_failed = 0;
	if (!HAS_TIMES)
		state->last_ns = monotonic_ns();
#define CREDIT(n) \
	if (n < EVENTS) \
		word = credit_event(state, &event_##n, LEADERS >> n & 1, word);
	EACH_EVENT(CREDIT)
	if (failed_before | state->last_read_failed)
		flag_record(state, READ_FAILED);
}

// Appends a record for `cgroup`, and returns its place, or 0 if the bank is full. User space has zeroed the bank.
INLINE u32 append_record(struct cpu_state *state, u32 cpu, struct cgroup *cgroup)
{
	u32 record = CONTROL_WORDS + (cpu * BANKS + (state->generation & 1)) * BANK_WORDS + state->used_words;
	u32 levels = 0;

	if (state->used_words + HEADER_WORDS + WORDS + MAX_LEVELS > BANK_WORDS) {
		state->overflowed = 1;
		return 0;
	}
	while (levels < MAX_LEVELS) {
		struct cgroup_subsys_state *parent = cgroup->self.parent;

		set_word(record + HEADER_WORDS + WORDS + levels++, cgroup->kn->id);
		if (!parent)
			break;
		cgroup = parent->cgroup;
	}
	set_word(record + LEVELS, levels);
	state->used_words += HEADER_WORDS + WORDS + levels;
	if (state->used_words > BANK_WORDS / 2)
		request_flush();
	return record;
}

// Makes the task's cgroup the owner. Where the index has no room near its hash, a cgroup simply gets several records.
static __attribute__((noinline)) void begin_turn(struct cpu_state *state, struct task_struct *task)
{
	struct cgroup *cgroup = cgroup_of(task);
	u64 id = cgroup->kn->id;
	u32 cpu = current_cpu();
	u32 hash = id * 0x9e3779b97f4a7c15 >> 32;
	struct index_entry *entry = 0;

	state->owner = id;
	state->began = task->se.exec_start;
	for (u32 probe = 0; probe < MAX_PROBES; probe++) {
		u32 place = cpu * INDEX_ENTRIES + ((hash + probe) & (INDEX_ENTRIES - 1));

		entry = map_lookup(&record_index, &place);
		if (!entry || entry->generation != state->generation)
			break;
		if (entry->id == id) {
			state->record = entry->record;
			return;
		}
	}
	state->record = append_record(state, cpu, cgroup);
	if (entry)
		*entry = (struct index_entry){ id, state->generation, state->record };
}

// A task that moves itself can be preempted between the move and its announcement. Its turn was then credited rightly.
// Any other doubt counts as misplaced time.
static __attribute__((noinline)) void settle_doubt(struct cpu_state *state)
{
	u64 *first_move_ns = log_word(FIRST_MOVE_NS), *listed = self_mover(state->doubt.pid);

	if (!first_move_ns || !listed || !state->doubt.ns)
		return;
	if (*first_move_ns || *listed != state->doubt.pid) {
		add_to_record(state->doubt.records[0], MISPLACED_NS, state->doubt.ns);
		add_to_record(state->doubt.records[1], MISPLACED_NS, state->doubt.ns);
	}
	state->doubt.ns = 0;
}

// Ends a turn whose task is no longer in the cgroup where the turn began, and marks the records of both cgroups.
// Either the task was moved, or the kernel did not show us a switch.
INLINE void end_disturbed_turn(struct cpu_state *state, struct task_struct *task)
{
	u64 *first_move_ns = log_word(FIRST_MOVE_NS), *listed = self_mover(task->pid);
	u64 flag = task->pid == state->pid ? 0 : SWITCH_MISSED;
	u64 enabled_before = state->last[0];
	u32 old_record = state->record;
	// How long the task has had the CPU, as of the last tick, and how much of the turn came before that.
	u64 ran_ns = task->se.sum_exec_runtime - task->se.prev_sum_exec_runtime;
	u64 misplaced_ns = task->se.exec_start - ran_ns - state->began, since_move_ns;

	settle_doubt(state);
	if (!first_move_ns || !listed)
		return;
	flag_record(state, flag);
	// By the scheduler's accounts, the hidden switch came early in the turn. So the turn is better given to this task.
	if (flag && !*first_move_ns && misplaced_ns < ran_ns + BRIEF_NS) {
		begin_turn(state, task);
		end_turn(state);
		flag_record(state, SWITCH_INFERRED);
		add_to_record(state->record, MISPLACED_NS, misplaced_ns);
		return;
	}
	end_turn(state);
	begin_turn(state, task);
	flag_record(state, flag);
	misplaced_ns = state->last[0] - enabled_before;
	if (!*first_move_ns) {
		*listed = 0;
		state->doubt = (typeof(state->doubt)){ { old_record, state->record }, task->pid, misplaced_ns };
		return;
	}
	since_move_ns = monotonic_ns() - *first_move_ns;
	// The turn's length is 0 if this kind of core does not count the first group.
	if (since_move_ns < misplaced_ns || !misplaced_ns)
		misplaced_ns = since_move_ns;
	add_to_record(old_record, MISPLACED_NS, misplaced_ns);
	add_to_record(state->record, MISPLACED_NS, misplaced_ns);
}

// A tracepoint is used, and not the cgroup-switches event, because it shows the incoming task, and because the kernel
// skips a perf event's program on a CPU where some task was preempted inside a BPF map call.
SECTION("tp_btf/sched_switch")
int on_switch(u64 *args)
{
	struct task_struct *previous = (void *)args[1], *next = (void *)args[2];
	struct cpu_state *state = own_state();

	if (!state)
		return 0;
	if (cgroup_of(previous)->kn->id != state->owner)
		end_disturbed_turn(state, previous);
	if (cgroup_of(next)->kn->id != state->owner) {
		end_turn(state);
		begin_turn(state, next);
	}
	state->pid = next->pid;
	return 0;
}

// Runs in the task that moves another, or itself, just after the move.
SECTION("tp_btf/cgroup_attach_task")
int on_move(u64 *args)
{
	struct cgroup *destination = (void *)args[0];
	struct task_struct *moved = (void *)args[2], *mover = current_task();
	struct cpu_state *state = own_state();
	u64 *first_move_ns = log_word(FIRST_MOVE_NS), *listed = self_mover(mover->pid);

	if (!state || !first_move_ns || !listed || destination->root->hierarchy_id)
		return 0;
	if (moved->pid == mover->pid)
		*listed = mover->pid;
	if (moved->signal == mover->signal && cgroup_of(mover)->kn->id != state->owner) {
		end_turn(state);
		begin_turn(state, mover);
	}
	// A task that is running on another CPU may never yield. Only a flush ends its turn.
	if (moved->pid != mover->pid || moved->signal->nr_threads > 1) {
		if (!*first_move_ns)
			*first_move_ns = monotonic_ns();
		request_flush();
	}
	return 0;
}

// Runs on each CPU before a read, so that a task that never yields is counted too. Swaps the banks, and returns the
// length of the one that is now at rest.
SECTION("raw_tracepoint/flush")
int flush(void *context)
{
	struct task_struct *task = current_task();
	struct cpu_state *state = own_state();
	u32 result;

	if (!state)
		return BANK_OVERFLOWED;
	if (cgroup_of(task)->kn->id != state->owner)
		end_disturbed_turn(state, task);
	else
		end_turn(state);
	settle_doubt(state);
	result = state->used_words | (state->generation & 1 ? SECOND_BANK : 0) | (state->overflowed ? BANK_OVERFLOWED : 0);
	state->generation++;
	state->used_words = 0;
	state->overflowed = 0;
	state->pid = task->pid;
	begin_turn(state, task);
	return result;
}

INLINE void send_tree_event(struct tree_event *event, u64 name_bytes)
{
	event->time_ns = monotonic_ns();
	if (ring_output(&tree_events, event, __builtin_offsetof(struct tree_event, name) + name_bytes, 0))
		set_word(TREE_EVENTS_LOST, 1);
	if (ring_query(&tree_events, RING_UNREAD) > ring_query(&tree_events, RING_SIZE) / 4)
		request_flush();
}

// Runs before anything can be in the new cgroup.
SECTION("tp_btf/cgroup_mkdir")
int on_mkdir(u64 *args)
{
	struct cgroup *cgroup = (void *)args[0];
	struct tree_event event = {};
	u64 name_bytes;

	if (cgroup->root->hierarchy_id)
		return 0;
	event.id = cgroup->kn->id;
	event.parent_id = cgroup->self.parent->cgroup->kn->id;
	name_bytes = read_kernel_string(event.name, sizeof(event.name), cgroup->kn->name) - 1;
	// The check must be on the very register that is passed on: Linux 6.1's verifier cannot follow it to another.
	asm volatile("" : "+r"(name_bytes));
	// A name that fills the buffer may have been cut. User space then lists the tree.
	if (name_bytes < sizeof(event.name) - 1)
		send_tree_event(&event, name_bytes);
	else
		set_word(TREE_EVENTS_LOST, 1);
	return 0;
}

SECTION("tp_btf/cgroup_rmdir")
int on_rmdir(u64 *args)
{
	struct cgroup *cgroup = (void *)args[0];
	struct tree_event event = {};

	if (cgroup->root->hierarchy_id)
		return 0;
	event.id = cgroup->kn->id;
	send_tree_event(&event, 0);
	return 0;
}

char SECTION("license") licence[] = "Dual MIT/GPL";
