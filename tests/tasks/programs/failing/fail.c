#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define IS(word) !strcmp(argv[1], word)
int main(int argc, char **argv) {
  int n = atoi(argv[2]), *heap = malloc(4 * n);
  fprintf(stderr, "step %d\n", n);
  if (IS("assert")) assert(n < 0);
  if (IS("other-assert")) assert(n < -1);
  if (IS("free")) free(heap), free(heap);
  if (IS("segv")) *(int *)0 = n;
  if (IS("overflow")) heap[n] = 1;
  if (IS("freed")) free(heap), heap[0] = 1;
  if (IS("perror") && !fopen("mesh.dat", "r")) perror("mesh.dat");
  return 1;
}
