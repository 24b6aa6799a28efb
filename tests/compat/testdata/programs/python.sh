python3 -c 'import os; print(len(os.sched_getaffinity(0)), os.cpu_count(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20)'
