#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define IS(word) (rank == n % 2 && !strcmp(argv[1], word))
int main(int argc, char **argv) {
  int rank, n = atoi(argv[2]);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (IS("abort")) fprintf(stderr, "rank %d diverged\n", rank), MPI_Abort(MPI_COMM_WORLD, 1);
  if (IS("said")) printf("the mesh has %d holes\n", n), fflush(stdout), MPI_Abort(MPI_COMM_WORLD, 1);
  if (IS("exit")) fprintf(stderr, "singular matrix\n"), exit(1);
  if (IS("segv")) *(int *)0 = n;
  if (IS("assert")) assert(n < 0);
  if (IS("rank")) MPI_Send(&n, 1, MPI_INT, n + 5, 0, MPI_COMM_WORLD);
  if (IS("count")) MPI_Send(&n, -n, MPI_INT, 0, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
