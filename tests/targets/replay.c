/* Times an export in double precision on loop.bin: ROWS rows of readings, each with the action that was applied. */

#include "ctl.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

static ctl controller;
static double rows[ROWS][CTL_READINGS + CTL_INPUTS];

int main(void)
{
    FILE *file = fopen("loop.bin", "rb");
    if (!file || fread(rows, sizeof rows, 1, file) != 1) {
        return 1;
    }
    double best = 1e9, u[CTL_INPUTS];
    for (int replay = 0; replay < 10; replay++) {
        ctl_init(&controller);
        const clock_t start = clock();
        for (int t = 0; t < ROWS; t++) {
            if (ctl_step(&controller, rows[t], u) < 0) {
                return 1;
            }
            ctl_set_applied(&controller, rows[t] + CTL_READINGS);
        }
        best = fmin(best, (double)(clock() - start) / CLOCKS_PER_SEC / ROWS);
    }
    printf("%g\n", best);
    return 0;
}
