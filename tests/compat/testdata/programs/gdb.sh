cat >square.c <<'C'
int square(int n) { return n * n; }
int main(void) { return square(7) != 49; }
C
gcc -g -o square square.c
gdb -q -batch -nx -iex 'set debuginfod enabled off' -ex 'break square' -ex run -ex finish -ex continue ./square 2>&1 | tee log >&2
grep -oE 'Breakpoint 1, square \(n=7\)|Value returned is .*|exited normally|^warning.*' log
