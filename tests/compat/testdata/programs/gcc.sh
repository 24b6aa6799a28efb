cat >leak.c <<'C'
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
static void *leak(void *size) { return malloc(*(size_t *)size) ? NULL : size; }
int main(void) {
  pthread_t thread;
  size_t size = 42;
  pthread_create(&thread, NULL, leak, &size);
  pthread_join(thread, NULL);
  puts("joined");
  fflush(stdout);
}
C
gcc -fsanitize=leak -pthread -o leak leak.c
# The sanitizer stops the program's threads with ptrace.
LSAN_OPTIONS=exitcode=0 ./leak 2>report || cat report >&2
grep -o '42 byte(s) leaked' report
