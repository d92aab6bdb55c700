/* A closed loop around an exported controller, for the host and for an emulated Cortex-M. It prints JSON.
 * plant.h gives the plant, the cost, the limits, and a record of disturbances that is played PASSES times.
 * For a nonlinear plant it also defines MOVE, which moves it and returns the cost, and BRIEF, which gives a preview.
 * On the board, -DHALVES counts only the urgent half, and -DLOSE=n loses every nth sample. */

#include "ctl.h"
#include "plant.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static ctl controller;
static double x[STATES];
static ctl_real readings[ROWS][STATES];

static double quadratic(const double *matrix, const double *vector, int size)
{
    double total = 0;
    for (int i = 0; i < size * size; i++) {
        total += vector[i / size] * matrix[i] * vector[i % size];
    }
    return total;
}

/* Moves the plant, and returns the step's cost. */
static double apply(const ctl_real *action, const double *d)
{
    double u[CTL_INPUTS], next[STATES] = {0};
    for (int k = 0; k < CTL_INPUTS; k++) {
        u[k] = action[k] < U_MIN[k] ? U_MIN[k] : action[k] > U_MAX[k] ? U_MAX[k] : action[k];
    }
#ifdef MOVE
    return MOVE(x, u, d);
#endif
    const double cost = quadratic(Q, x, STATES) + quadratic(R, u, CTL_INPUTS);
    for (int i = 0; i < STATES; i++) {
        for (int j = 0; j < STATES; j++) {
            next[i] += A[i * STATES + j] * x[j];
        }
        for (int k = 0; k < CTL_INPUTS; k++) {
            next[i] += B[i * CTL_INPUTS + k] * u[k];
        }
        for (int c = 0; c < CHANNELS; c++) {
            next[i] += E[i * CHANNELS + c] * d[c];
        }
    }
    for (int i = 0; i < STATES; i++) {
        x[i] = next[i];
    }
    return cost;
}

#ifdef __ARM_ARCH_7EM__

/* The board's first timer counts down at 25 MHz. Under qemu -icount shift=7 an instruction takes 128 ns. */
#define TIMER ((volatile uint32_t *)0x40000000)
#ifndef HALVES
#define HALVES 0
#endif
#ifndef LOSE
#define LOSE 0
#endif
#define PAINT 0xC5C5C5C5u
enum { PAINTED_WORDS = 2048 };

extern void _start(void);

static void reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* turns the floating-point unit on */
    __asm__ volatile("dsb\nisb");
    TIMER[2] = TIMER[1] = UINT32_MAX;
    TIMER[0] = 1;
    _start();
}

static void fault(void) { abort(); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset, fault, fault};

static uint32_t counts[ROWS], deepest;

static uint32_t instructions_since(uint32_t start) { return (uint32_t)((start - TIMER[1]) * 40ull / 128); }

__attribute__((noinline)) static int step(int t, ctl_real *u)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= PAINTED_WORDS; i++) {
        top[-i] = PAINT;
    }
    const ctl_real *reading = LOSE && t % (LOSE + !LOSE) == LOSE - 1 ? NULL : readings[t];
    const uint32_t start = TIMER[1];
    const int status = HALVES ? ctl_act(&controller, reading, u) : ctl_step(&controller, reading, u);
    counts[t] = instructions_since(start);
    if (HALVES) {
        ctl_prepare(&controller);
    }
    uint32_t depth = PAINTED_WORDS;
    while (depth > deepest && *(top - depth) == PAINT) {
        depth--;
    }
    deepest = depth;
    return status;
}

static void report(void)
{
    uint32_t rounds = 5000;
    const uint32_t start = TIMER[1];
    __asm__ volatile("1: subs %0, #1\nbne 1b" : "+r"(rounds)::"cc");
    printf("\"ten_thousand\": %lu, \"stack\": %lu, \"instructions\": [", instructions_since(start), 4 * deepest);
    for (int t = 0; t < ROWS; t++) {
        printf("%s%lu", t ? "," : "", counts[t]);
    }
    printf("]");
}

#else

static int step(int t, ctl_real *u) { return ctl_step(&controller, readings[t], u); }

/* Times the controller alone, on the readings that it met: the best of REPLAYS. */
static void report(void)
{
    double best = 1e9;
    for (int replay = 0; replay < REPLAYS; replay++) {
        ctl_real u[CTL_INPUTS];
        ctl_init(&controller);
        const clock_t start = clock();
        for (int t = 0; t < ROWS; t++) {
            step(t, u);
        }
        best = fmin(best, (double)(clock() - start) / CLOCKS_PER_SEC / ROWS);
    }
    printf("\"seconds\": %g", best);
}

#endif

int main(void)
{
    ctl_init(&controller);
    printf("{\"ram\": %lu, \"costs\": [", (unsigned long)sizeof controller);
    for (long pass = 0; pass < PASSES; pass++) {
        double total = 0;
        for (int t = 0; t < ROWS; t++) {
            ctl_real u[CTL_INPUTS];
            for (int i = 0; i < STATES; i++) {
                readings[t][i] = (ctl_real)x[i];
            }
#ifdef BRIEF
            BRIEF(&controller, t);
#endif
            if (step(t, u) < 0) { /* a NaN in the action would come back as a reading */
                fprintf(stderr, "step %d of pass %ld was refused\n", t, pass);
                return 1;
            }
            total += apply(u, D + t * CHANNELS);
        }
        printf("%s%.17g", pass ? "," : "", total);
    }
    printf("], ");
#ifdef HAS_HEALTH
    ctl_real health[CTL_HEALTH_SIZE];
    ctl_health(&controller, health);
    printf("\"saving\": %.9g, ", (double)health[CTL_HEALTH_SAVING]);
#endif
    report();
    printf("}\n");
    return 0;
}
