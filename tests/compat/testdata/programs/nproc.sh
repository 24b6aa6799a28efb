nproc
lscpu --parse=cpu --online | grep -vc '^#'
free -m | awk '/^Mem:/ { print $2 }'
