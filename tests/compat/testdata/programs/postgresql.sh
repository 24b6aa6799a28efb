service postgresql start >&2
su postgres -c 'psql -qAt -v ON_ERROR_STOP=1' <<'SQL'
CREATE TABLE numbers AS SELECT generate_series(1, 100000) AS n;
CREATE INDEX ON numbers (n);
CHECKPOINT;
SQL
service postgresql restart >&2
# Parallel workers need shared memory.
su postgres -c 'psql -qAt -c "SET force_parallel_mode = on" -c "SELECT sum(n) FROM numbers"'
ps -o user= -p "$(head -1 /var/lib/postgresql/*/main/postmaster.pid)"
stat -c '%U %a' /var/lib/postgresql/*/main
