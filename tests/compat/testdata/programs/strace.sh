strace -f -o trace -e trace=openat,connect bash -c 'cat /etc/debian_version >/dev/null; : </dev/tcp/127.0.0.1/9' 2>/dev/null || true
grep -oE '"/etc/debian_version", O_RDONLY\) = 3|ECONNREFUSED' trace
