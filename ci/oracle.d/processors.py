"""The processors that perf is asked about, and perf's names for what cgperf counts on each."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Processor:
    name: str
    cpuid: str
    # For each kind of miss, and for top-down by ordinary counters, perf's names of the events.
    events: dict[str, str]
    # For each of cgperf's shares, perf's metric.
    shares: dict[str, str] = field(default_factory=dict)
    pmu: str = "cpu"
    has_smt: bool = False
    has_metrics_register: bool = False
    slots: int = 0
    # Events that must count the same as another: those that cgperf does without, by those that it counts.
    twins: dict[str, str] = field(default_factory=dict)

    @property
    def is_arm(self) -> bool:
        return self.cpuid.startswith("0x")


LEVEL_1 = {name: name for name in ("retiring", "frontend_bound", "bad_speculation", "backend_bound")}
E_CORE_SHARES = {name: f"tma_{name}" for name in LEVEL_1}
P_CORE_SHARES = E_CORE_SHARES | {"memory_bound": "tma_memory_bound", "core_bound": "tma_core_bound"}

INTEL_EVENTS = {
    "branch": "br_misp_retired.all_branches",
    "dtlb": "dtlb_load_misses.walk_completed dtlb_store_misses.walk_completed",
}
P_CORE_EVENTS = INTEL_EVENTS | {
    "l1d": "mem_load_retired.l1_miss",
    "l2": "mem_load_retired.l2_miss",
    "llc": "mem_load_retired.l3_miss",
}
E_CORE_EVENTS = INTEL_EVENTS | {
    "l1d": "mem_load_uops_retired.l1_miss",
    "l2": "mem_load_uops_retired.l2_miss",
    "llc": "longest_lat_cache.miss",
}
SLOTS = "topdown.slots_p topdown.backend_bound_slots uops_retired.slots"
ICE_LAKE_COUNTERS = (
    f"{SLOTS} idq_uops_not_delivered.core int_misc.uop_dropping int_misc.clears_count cycle_activity.stalls_mem_any"
    " cycle_activity.stalls_total exe_activity.1_ports_util exe_activity.2_ports_util exe_activity.bound_on_stores"
)
LION_COVE_COUNTERS = f"{SLOTS} idq_bubbles.core topdown.memory_bound_slots"
COVE_COUNTERS = f"{LION_COVE_COUNTERS} int_misc.uop_dropping"


def skylake(name: str, stepping: int, has_smt: bool) -> Processor:
    # Without SMT a thread is always alone on its core, so these two cancel out in perf's formula.
    twins = (
        {}
        if has_smt
        else {
            "cpu_clk_unhalted.one_thread_active": "cpu_clk_unhalted.thread_p",
            "cpu_clk_unhalted.ref_xclk": "cpu_clk_unhalted.thread_p",
        }
    )
    return Processor(name, f"GenuineIntel-6-55-{stepping}", P_CORE_EVENTS, P_CORE_SHARES, has_smt=has_smt, twins=twins)


def p_core(name: str, model: str, counters: str, pmu: str = "cpu") -> Processor:
    events = P_CORE_EVENTS | {"counters": counters}
    return Processor(name, f"GenuineIntel-6-{model}-0", events, P_CORE_SHARES, pmu, has_metrics_register=True)


def e_core(name: str, model: str, pmu: str = "cpu") -> Processor:
    cpuid = f"GenuineIntel-6-{model}-0"
    return Processor(name, cpuid, E_CORE_EVENTS, E_CORE_SHARES, pmu, has_metrics_register=pmu != "cpu")


def skymont(name: str, model: str) -> Processor:
    """perf takes fixed counters for two shares, which a hypervisor may hide. cgperf takes their general twins."""
    twins = {f"topdown_{share}.all": f"topdown_{share}.all_p" for share in ("fe_bound", "retiring")}
    return replace(e_core(name, model, "cpu_atom"), twins=twins)


def zen(name: str, cpuid: str, events: dict[str, str], shares: dict[str, str]) -> Processor:
    walks = [f"ls_l1_d_tlb_miss.tlb_reload_{page}_miss" for page in ("4k_l2", "coalesced_page", "2m_l2", "1g_l2")]
    common = {"branch": "ex_ret_brn_misp", "l2": "l2_cache_req_stat.ic_dc_miss_in_l2", "dtlb": " ".join(walks)}
    return Processor(name, f"AuthenticAMD-{cpuid}-0", common | events, shares)


def neoverse(name: str, midr: int, slots: int, shares: dict[str, str], has_split: bool = False) -> Processor:
    events = {
        "l1d": "l1d_cache_refill",
        "l2": "l2d_cache_refill",
        "llc": "ll_cache_miss_rd",
        "branch": "br_mis_pred_retired",
        "dtlb": "dtlb_walk",
    }
    if has_split:
        events["split"] = "stall_backend stall_backend_membound"
    return Processor(name, f"{midr:#018x}", events, shares, "armv8_pmuv3_0", slots=slots)


ZEN_SHARES = LEVEL_1 | {"smt_contention": "smt_contention"}
ZEN_2_EVENTS = {"l1d": "", "llc": "ls_refills_from_sys.ls_mabresp_lcl_dram ls_refills_from_sys.ls_mabresp_rmt_dram"}
ZEN_3_EVENTS = {
    "l1d": "l1_data_cache_fills_all",
    "llc": "ls_dmnd_fills_from_sys.mem_io_local ls_dmnd_fills_from_sys.mem_io_remote",
}
ZEN_EVENTS = {
    "l1d": "ls_any_fills_from_sys.all",
    "llc": "ls_dmnd_fills_from_sys.dram_io_near ls_dmnd_fills_from_sys.dram_io_far",
}

PROCESSORS = [
    skylake("Skylake-SP", 4, has_smt=False),
    skylake("Skylake-SP with SMT", 4, has_smt=True),
    skylake("Cascade Lake with SMT", 7, has_smt=True),
    p_core("Ice Lake-SP", "6A", ICE_LAKE_COUNTERS),
    p_core("Sapphire Rapids", "8F", COVE_COUNTERS),
    p_core("Emerald Rapids", "CF", COVE_COUNTERS),
    p_core("Granite Rapids", "AD", COVE_COUNTERS),
    e_core("Sierra Forest", "AF"),
    e_core("Alder Lake-N", "BE"),
    p_core("Alder Lake P", "97", COVE_COUNTERS, "cpu_core"),
    e_core("Alder Lake E", "97", "cpu_atom"),
    p_core("Meteor Lake P", "AA", COVE_COUNTERS, "cpu_core"),
    e_core("Meteor Lake E", "AA", "cpu_atom"),
    p_core("Lunar Lake P", "BD", LION_COVE_COUNTERS, "cpu_core"),
    skymont("Lunar Lake E", "BD"),
    p_core("Arrow Lake P", "C6", LION_COVE_COUNTERS, "cpu_core"),
    skymont("Arrow Lake E", "C6"),
    zen("Zen 2", "23-31", ZEN_2_EVENTS, {}),
    zen("Zen 3", "25-1", ZEN_3_EVENTS, {}),
    zen(
        "Zen 4",
        "25-11",
        ZEN_EVENTS,
        ZEN_SHARES | {"memory_bound": "backend_bound_memory", "core_bound": "backend_bound_cpu"},
    ),
    zen(
        "Zen 5",
        "26-2",
        ZEN_EVENTS,
        ZEN_SHARES | {"memory_bound": "backend_bound_by_memory", "core_bound": "backend_bound_by_cpu"},
    ),
    neoverse("Neoverse N1", 0x410FD0C0, 0, {}),
    neoverse("Neoverse V1", 0x410FD400, 8, LEVEL_1),
    neoverse("Neoverse N2 r0p0", 0x410FD490, 5, LEVEL_1),
    neoverse("Neoverse N2 r0p3", 0x410FD493, 5, LEVEL_1),
    neoverse("Neoverse V2", 0x410FD4F0, 8, LEVEL_1),
    neoverse("Neoverse N3", 0x410FD8E0, 5, LEVEL_1, has_split=True),
    neoverse("Neoverse V3", 0x410FD830, 10, LEVEL_1, has_split=True),
]
