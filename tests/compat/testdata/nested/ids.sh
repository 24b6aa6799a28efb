unshare --user sleep infinity &
await [ ! /proc/self/ns/user -ef /proc/$!/ns/user ]
# This opens the map as newuidmap does, but is not root.
python3 -c 'import os, sys; os.write(os.open("uid_map", os.O_WRONLY, dir_fd=os.open(sys.argv[1], os.O_RDONLY)), b"0 33 1")' "/proc/$!" 2>&1 | tail -1 || true
newuidmap $! 0 33 1 || echo 'not one of its subordinate ids'
newuidmap $! 0 1000 1 1 20000 10
xargs <"/proc/$!/uid_map"
kill $!
