// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
//
// A core PMU for Linux 6.1 in a lab guest. Never load it on a real machine.
//
// An event's count is CPU time multiplied by a rate, which a script sets for each program's name. Groups, cgroups and
// multiplexing are the kernel's own. As on real processors, any raw code opens, and one without a rate stays at 0.
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/sched/clock.h>
#include <linux/tracepoint.h>

#define MAX_PROGRAMS 16
#define MAX_RULES 512
#define KINDS 2
// Intel's fixed counter of slots, and the fields of its metrics register, which that counter must lead.
#define SLOTS 0x400
#define IS_METRICS_FIELD(code) (((code) & ~0x700ull) == 0x8000)
// A generic event's code is its number with this bit, unless it is cycles or instructions.
#define GENERIC BIT_ULL(63)

static bool hybrid;
module_param(hybrid, bool, 0444);
MODULE_PARM_DESC(hybrid, "Make CPU 0 a cpu_core with a metrics register, and the others cpu_atom");
static uint counters = 6;
module_param(counters, uint, 0644);
MODULE_PARM_DESC(counters, "The general counters of a CPU");
static uint held;
module_param(held, uint, 0644);
MODULE_PARM_DESC(held, "How many of them are taken, as by the NMI watchdog. A group that needs them still opens");
static ulong cycles = 0x76;
module_param(cycles, ulong, 0644);
MODULE_PARM_DESC(cycles, "The raw code of cycles");
static bool needs_exclude_guest;
module_param(needs_exclude_guest, bool, 0644);
MODULE_PARM_DESC(needs_exclude_guest, "Refuse events without exclude_guest, as Apple's PMU does");
static uint refusal;
module_param(refusal, uint, 0644);
MODULE_PARM_DESC(refusal, "An error number with which to refuse every event");

// The first stands for every program that has no rules of its own.
static char programs[MAX_PROGRAMS][TASK_COMM_LEN] = { "other" };
static int program_count = 1;

static struct rule {
	int program, kind;
	u64 code, per_microsecond;
} rules[MAX_RULES];
static int rule_count;

struct core {
	u64 ran_ns[MAX_PROGRAMS], settled_ns;
	uint used_counters;
	bool slots_are_used;
};
static DEFINE_PER_CPU(struct core, cores);
static struct pmu pmus[KINDS];

static int find_program(const char *name)
{
	for (int program = 0; program < program_count; program++)
		if (!strcmp(programs[program], name))
			return program;
	return -1;
}

// Takes "PROGRAM KIND CODE RATE". A rule for the same event replaces the earlier one.
static int set_rule(const char *text, const struct kernel_param *parameter)
{
	char name[TASK_COMM_LEN];
	struct rule rule;
	int place = 0;

	if (sscanf(text, "%15s %d %llx %llu", name, &rule.kind, &rule.code, &rule.per_microsecond) != 4)
		return -EINVAL;
	if (program_count == MAX_PROGRAMS || rule_count == MAX_RULES)
		return -ENOSPC;
	if (find_program(name) < 0)
		strscpy(programs[program_count++], name, TASK_COMM_LEN);
	rule.program = find_program(name);
	while (place < rule_count && memcmp(&rules[place], &rule, offsetof(struct rule, per_microsecond)))
		place++;
	rules[place] = rule;
	rule_count = max(rule_count, place + 1);
	return 0;
}
module_param_call(rule, set_rule, NULL, NULL, 0200);

static int kind_of(int cpu)
{
	return hybrid && cpu > 0;
}

// Gives the time since the last call to the task that is running.
static struct core *settle(void)
{
	struct core *core = this_cpu_ptr(&cores);
	u64 now = local_clock();

	if (core->settled_ns && !is_idle_task(current))
		core->ran_ns[max(find_program(current->comm), 0)] += now - core->settled_ns;
	core->settled_ns = now;
	return core;
}

static void on_switch(void *data, bool preempt, struct task_struct *from, struct task_struct *to, unsigned int state)
{
	settle();
}

static u64 count_so_far(struct perf_event *event)
{
	struct core *core = settle();
	u64 count = 0;

	for (struct rule *rule = rules; rule < rules + rule_count; rule++)
		if (rule->code == event->hw.config && rule->kind == event->pmu - pmus)
			count += core->ran_ns[rule->program] * rule->per_microsecond / NSEC_PER_USEC;
	return count;
}

static bool has_rule(u64 code, int kind)
{
	for (struct rule *rule = rules; rule < rules + rule_count; rule++)
		if (rule->code == code && rule->kind == kind)
			return true;
	return false;
}

static bool takes_counter(struct perf_event *event)
{
	return !is_software_event(event) && event->hw.config != SLOTS && !IS_METRICS_FIELD(event->hw.config);
}

static int check_group(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *sibling;
	uint size = takes_counter(event);

	if (IS_METRICS_FIELD(event->hw.config) && (leader == event || leader->hw.config != SLOTS))
		return -EINVAL;
	if (leader == event)
		return 0;
	if (!is_software_event(leader) && leader->pmu != event->pmu)
		return -EINVAL;
	size += takes_counter(leader);
	for_each_sibling_event(sibling, leader)
		size += takes_counter(sibling);
	return size > counters ? -EINVAL : 0;
}

static int init_event(struct perf_event *event)
{
	int kind = event->pmu - pmus;
	u64 code = event->attr.config;

	if (event->attr.type == PERF_TYPE_HARDWARE) {
		code &= PERF_HW_EVENT_MASK;
		code = code == PERF_COUNT_HW_CPU_CYCLES ? cycles : code == PERF_COUNT_HW_INSTRUCTIONS ? 0xc0 : code | GENERIC;
		if (code & GENERIC && !has_rule(code, kind))
			return -ENOENT;
	} else if (event->attr.type != event->pmu->type) {
		return -ENOENT;
	}
	if (event->cpu >= 0 && kind_of(event->cpu) != kind)
		return -ENOENT;
	if (refusal)
		return -(int)refusal;
	if (is_sampling_event(event) || (needs_exclude_guest && !event->attr.exclude_guest))
		return -EOPNOTSUPP;
	event->hw.config = code;
	return check_group(event);
}

static int runs_here(struct perf_event *event)
{
	return kind_of(smp_processor_id()) == event->pmu - pmus;
}

static void read_event(struct perf_event *event)
{
	u64 count = count_so_far(event);

	if (!event->hw.state)
		local64_add(count - local64_xchg(&event->hw.prev_count, count), &event->count);
}

static void start_event(struct perf_event *event, int flags)
{
	local64_set(&event->hw.prev_count, count_so_far(event));
	event->hw.state = 0;
}

static void stop_event(struct perf_event *event, int flags)
{
	read_event(event);
	event->hw.state = PERF_HES_STOPPED;
}

static int add_event(struct perf_event *event, int flags)
{
	struct core *core = this_cpu_ptr(&cores);
	bool is_slots = event->hw.config == SLOTS;

	if (core->used_counters + takes_counter(event) + held > counters || (is_slots && core->slots_are_used))
		return -EAGAIN;
	core->used_counters += takes_counter(event);
	core->slots_are_used |= is_slots;
	start_event(event, flags);
	return 0;
}

static void delete_event(struct perf_event *event, int flags)
{
	struct core *core = this_cpu_ptr(&cores);

	stop_event(event, flags);
	core->used_counters -= takes_counter(event);
	core->slots_are_used &= event->hw.config != SLOTS;
}

// What sysfs says of the PMUs.
#define SYSFS_FILE(file, text) \
	(&((struct perf_pmu_events_attr){ .attr = { .attr = { .name = file, .mode = 0444 }, .show = perf_event_sysfs_show }, \
					  .event_str = text }).attr.attr)
#define SYSFS_FOLDER(folder, ...) \
	(&(struct attribute_group){ .name = folder, .attrs = (struct attribute *[]){ __VA_ARGS__, NULL } })
#define FORMAT \
	SYSFS_FOLDER("format", SYSFS_FILE("event", "config:0-7,32-35"), SYSFS_FILE("umask", "config:8-15"), \
		     SYSFS_FILE("edge", "config:18"), SYSFS_FILE("any", "config:21"), SYSFS_FILE("cmask", "config:24-31"))
#define CPI_EVENTS SYSFS_FILE("cpu-cycles", "event=0x3c"), SYSFS_FILE("instructions", "event=0xc0")

static const struct attribute_group *plain_folders[] = { FORMAT, NULL };
static const struct attribute_group *core_folders[] = {
	FORMAT,
	SYSFS_FOLDER(NULL, SYSFS_FILE("cpus", "0")),
	SYSFS_FOLDER("events", CPI_EVENTS, SYSFS_FILE("slots", "event=0x00,umask=0x4"),
		     SYSFS_FILE("topdown-retiring", "event=0x00,umask=0x80"),
		     SYSFS_FILE("topdown-fe-bound", "event=0x00,umask=0x82")),
	NULL,
};
static const struct attribute_group *atom_folders[] = {
	FORMAT,
	SYSFS_FOLDER(NULL, SYSFS_FILE("cpus", "1")),
	SYSFS_FOLDER("events", CPI_EVENTS, SYSFS_FILE("kilocycles", "event=0x3c"),
		     SYSFS_FILE("kilocycles.scale", "1e-3"), SYSFS_FILE("kilocycles.unit", "kc")),
	NULL,
};

static int register_pmu(int kind, const char *name, int type, const struct attribute_group **folders)
{
	pmus[kind] = (struct pmu){
		.task_ctx_nr = perf_hw_context,
		.capabilities = PERF_PMU_CAP_HETEROGENEOUS_CPUS | PERF_PMU_CAP_EXTENDED_HW_TYPE,
		.attr_groups = folders,
		.event_init = init_event,
		.filter_match = runs_here,
		.add = add_event,
		.del = delete_event,
		.start = start_event,
		.stop = stop_event,
		.read = read_event,
	};
	return perf_pmu_register(&pmus[kind], name, type);
}

static void attach_to_switches(struct tracepoint *tracepoint, void *error)
{
	if (!strcmp(tracepoint->name, "sched_switch"))
		*(int *)error = tracepoint_probe_register(tracepoint, on_switch, NULL);
}

// It cannot be unloaded, since tasks keep pointers to a PMU.
static int __init load(void)
{
	int error = -ENOENT;

	for_each_kernel_tracepoint(attach_to_switches, &error);
	if (error)
		return error;
	if (!hybrid)
		return register_pmu(0, "cpu", PERF_TYPE_RAW, plain_folders);
	return register_pmu(0, "cpu_core", PERF_TYPE_RAW, core_folders) ?: register_pmu(1, "cpu_atom", -1, atom_folders);
}
module_init(load);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("A scripted PMU for lab guests");
