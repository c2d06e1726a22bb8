# shellcheck shell=bash
# What the scripted PMU counts for each program, and helpers for the pages that use it. Source it in a guest.
# `loop`, `chase` and `branches` are also the names of the threads of `cgperf doctor --verify`.

# pmu SETTING VALUE: see the top of scripted_pmu.c.
pmu() { echo "$2" >"/sys/module/scripted_pmu/parameters/$1"; }

# script KIND CODES ROW...: each row is a program's name, then its rates in counts a microsecond for those codes.
script() {
  local kind=$1 codes row words place
  read -ra codes <<<"$2"
  for row in "${@:3}"; do
    read -ra words <<<"$row"
    for place in "${!codes[@]}"; do pmu rule "${words[0]} $kind ${codes[place]} ${words[place + 1]}"; done
  done
}

# A Zen 4 at 3 GHz, so with 18,000 slots a microsecond.
script_zen_4() {
  # Cycles, instructions; slots lost to the frontend, the backend and the sibling; ops dispatched and retired;
  # cycles that waited for a load, and for any op; misses of L1D, L2, the last level, branches and the dTLB.
  script 0 '  76   c0 1000001a0 100001ea0 1000060a0   7aa    c1 a2d6  2d6 ff44 964 4843 c3 f045' \
    'other    3000 3000  3600     5400       180     8820  7020  500 1000   30   9    3  6   3' \
    'loop     3000 9000  1800     1800         0    14400 12600  100  500    9   0    0  9   0' \
    'chase    3000  750   900    15300       900      900   900 2250 2500   75  45   30  3  15' \
    'branches 3000 3000  4500     1800         0    11700  5400  100  500    9   3    0 60   0'
}

# A Skylake without SMT at 3 GHz, so with 12,000 slots a microsecond.
script_skylake() {
  pretend 0x55
  # Cycles, instructions; uops not delivered, issued and retired; recovery cycles; the stalls that split the backend.
  script 0 '3c   c0  19c  10e  2c2 10d 140014a3 40004a3 2a6 4a6 40a6' \
    'other  3000 3000 2400 5400 4800 150      500    1000 300 300   10' \
    'loop   3000 9000 1200 9000 8400 150       50     200 300 300   10' \
    'chase  3000  750  600 1080  960  30     2200    2400 100 100   10'
}

# An Alder Lake. Its P core has 18,000 slots a microsecond, and its E core 10,000.
script_alder_lake() {
  pretend 0x97
  # Cycles, instructions, cache-misses; slots and the register's five fields; dropped uops; the same by ordinary counters.
  script 0 '3c   c0 8000000000000003   400  8000 8100 8200  8300  8700 10ad   1a4   2c2  19c   2a4  10a4' \
    'other  3000 3000 30             18000  7200 1800 3600  5400  2700    0 18000  7200 3600  5400  2700' \
    'chase  3000  750 75             18000   900  900  900 15300 13500    0 18000   900  900 15300 13500'
  # Cycles, instructions; slots of the frontend, retiring and the backend.
  script 1 '3c   c0   71   c2   74' \
    'other  2000 2000 2000 4000 3000' \
    'chase  2000  250 1000 1000 7500'
}

# pretend MODEL: shows this shell an Intel processor in /proc/cpuinfo, and tells perf the same.
pretend() {
  printf 'vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: %d\nmodel name\t: Scripted\n' "$1" >"/tmp/cpuinfo-$1"
  mount --bind "/tmp/cpuinfo-$1" /proc/cpuinfo
  export PERF_CPUID=GenuineIntel-6-${1#0x}-4
  pmu cycles 0x3c
}

# start NAME CPU: keeps a CPU busy with a program of that name, as an ordinary user, in the cgroup /NAME.
start() {
  [[ -e /tmp/$1 ]] || cp /usr/local/bin/demo-load "/tmp/$1"
  (move "$BASHPID" "$1" && exec taskset -c "$2" "${AS_USER[@]}" "/tmp/$1" spin 1 9999) &
  until [[ $(<"/proc/$!/comm") == "$1" ]]; do sleep 0.1; done
}

# move PID CGROUP
move() { mkdir -p "/sys/fs/cgroup/$2" && echo "$1" >"/sys/fs/cgroup/$2/cgroup.procs"; }

AS_USER=(setpriv --reuid 1000 --regid 1000 --clear-groups)

# expect NAME=VALUE...: prints `right` for each row of JSON that has those metrics, and otherwise the row. A share may
# be off by 0.02, and any other metric by 15%: other programs' time leaks into a cgroup at each switch.
expect() {
  jq -c --args '. as $row | [$ARGS.positional[] / "=" | (.[1] | fromjson) as $wanted | $row.metrics[.[0]] as $got
      | if $wanted == null or $got == null then $got == $wanted
        else ($got - $wanted | fabs) <= if .[0] | test("cpi|ki$|ghz") then 0.15 * $wanted else 0.02 end end]
    | if all then "right" else $row end' "$@" | tr -d '"'
}
