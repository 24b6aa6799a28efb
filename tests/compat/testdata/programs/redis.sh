service redis-server start >&2
await redis-cli ping
redis-cli set greeting hello >&2
redis-cli bgsave >&2
await test -s /var/lib/redis/dump.rdb
redis-cli get greeting
ps -o user= -C redis-server | sort -u
stat -c %U /var/lib/redis/dump.rdb
