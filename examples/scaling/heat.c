/* Heat on a square plate with one hot edge, by Jacobi steps. Each rank has a strip of rows.
   Usage: heat SIZE STEPS. Rank 0 prints the time of the steps and the mean temperature, as JSON. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int n = argc == 3 ? atoi(argv[1]) : 0, steps = argc == 3 ? atoi(argv[2]) : 0;
    if (n < ranks) {
        fprintf(stderr, "ERROR: usage: heat SIZE STEPS, with at least a row for each rank\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    int rows = n / ranks + (rank < n % ranks);
    int up = rank > 0 ? rank - 1 : MPI_PROC_NULL, down = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    size_t width = n + 2; /* a border of one cell holds the edges, and the neighbours' rows */
    double *old = calloc((rows + 2) * width, sizeof *old), *next = calloc((rows + 2) * width, sizeof *next);
    for (size_t x = 0; rank == 0 && x < width; x++) old[x] = next[x] = 100;

    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    for (int step = 0; step < steps; step++) {
        MPI_Sendrecv(old + width, width, MPI_DOUBLE, up, 0, old + (rows + 1) * width, width, MPI_DOUBLE, down, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(old + rows * width, width, MPI_DOUBLE, down, 1, old, width, MPI_DOUBLE, up, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int y = 1; y <= rows; y++)
            for (size_t at = y * width + 1; at <= y * width + n; at++)
                next[at] = (old[at - 1] + old[at + 1] + old[at - width] + old[at + width]) / 4;
        double *swap = old;
        old = next;
        next = swap;
    }
    double own = 0, sum;
    for (size_t at = width; at < (rows + 1) * width; at++) own += old[at];
    MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("{\"seconds\": %.6f, \"mean\": %.9f, \"world\": %d}\n", MPI_Wtime() - began, sum / n / n, ranks);
    return MPI_Finalize();
}
