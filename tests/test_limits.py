import pytest

from workbench import limits

GIB = 2**30
MACHINE = {"proc/meminfo": "MemTotal: 99 kB\nMemAvailable:  8388608 kB\nSwapFree: 1048576 kB\n"}
V2, V1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
STATUS = {"proc/self/status": "Name:\tpython\nVmSize:\t 2097152 kB\nVmData:\t 1048576 kB\n"}
ULIMITS = "Max data size      {}   unlimited  bytes\nMax address space      {}   unlimited  bytes\n"

SYSTEMS = {
    "no limit": ({"proc/self/cgroup": "0::/\n", V2 + "memory.max": "max\n"}, 9, "machine"),
    "a parent's limit, less what is no cache": (
        {
            "proc/self/cgroup": "0::/job/step\n",
            V2 + "job/step/memory.max": "max\n",
            V2 + "job/memory.max": f"{4 * GIB}\n",
            V2 + "job/memory.current": f"{3 * GIB}\n",
            V2 + "job/memory.stat": f"anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}\n",
        },
        3,
        "cgroup",
    ),
    "a container that sees its group as the top one": (
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/1234\n",
            V1 + "memory.limit_in_bytes": f"{2 * GIB}\n",
            V1 + "memory.usage_in_bytes": f"{2 * GIB}\n",
            V1 + "memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}\n",
        },
        1,
        "cgroup",
    ),
    "data": ({"proc/self/limits": ULIMITS.format(6 * GIB, "unlimited"), **STATUS}, 5, "ulimit -d"),
    "addresses": ({"proc/self/limits": ULIMITS.format(6 * GIB, 6 * GIB), **STATUS}, 4, "ulimit -v"),
}


@pytest.mark.parametrize(("files", "gibibytes", "bound"), SYSTEMS.values(), ids=SYSTEMS)
def test_the_available_memory_is_what_the_tightest_bound_leaves(tmp_path, files, gibibytes, bound):
    for name, text in {**MACHINE, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    free, named = limits.available_memory(tmp_path)
    assert free == gibibytes * GIB
    assert bound in named


def test_without_proc_the_installed_memory_is_the_bound(tmp_path):
    assert limits.available_memory(tmp_path)[1] == "this machine"


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 bytes"), (1536, "1.5 KiB"), (3 * GIB, "3.0 GiB"), (2 * 10**400, "over 10^400 bytes")],
    ids=["nothing", "small", "large", "beyond floats"],
)
def test_sizes_are_written_for_people(size, text):
    assert limits.format_bytes(size) == text
