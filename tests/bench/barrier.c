/* usage: barrier SECONDS
 * An MPI job with a barrier after each few microseconds of work. It prints the percentage of its time
 * that it lost in interrupted rounds, which a drift in the machine's speed does not change. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROUNDS = 1 << 20, WORK = 20000 };

static double rounds[MOST_ROUNDS];

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const double seconds = argc > 1 ? atof(argv[1]) : 5;
    int rank, count = 0, done = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    double last = start;
    while (!done) {
        volatile unsigned long sum = 1;
        for (int step = 0; step < WORK; step++) sum = (sum * 31) ^ (unsigned long)step;
        const int is_late = last - start > seconds || count == MOST_ROUNDS - 1;
        MPI_Allreduce(&is_late, &done, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        const double now = MPI_Wtime();
        rounds[count++] = now - last;
        last = now;
    }
    qsort(rounds, (size_t)count, sizeof *rounds, ascending);
    /* Only a round of three times the median was interrupted. The rest is the spread of the work itself. */
    double lost = 0;
    for (int round = count / 2; round < count; round++)
        if (rounds[round] > 3 * rounds[count / 2]) lost += rounds[round] - rounds[count / 2];
    if (rank == 0) printf("%.3f\n", 100 * lost / (last - start));
    return MPI_Finalize();
}
