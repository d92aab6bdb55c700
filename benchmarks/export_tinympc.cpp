// Offset-free MPC around TinyMPC's generated solver, with the interface of an exported controller.
// It regulates about the steady state that is best for a low-pass estimate of the disturbance.

#include <cstdlib>
#include <iostream>

#include "ctl.h"
#include "plant.h"
#include "tinympc/admm.hpp"
#include "tinympc/tiny_data.hpp"

template <int Rows, int Columns> static auto matrix(const double *values)
{
    return Eigen::Map<const Eigen::Matrix<double, Rows, Columns, Columns == 1 ? Eigen::ColMajor : Eigen::RowMajor>>(values);
}

static Eigen::Matrix<double, STATES, 1> estimate, predicted;

void ctl_init(ctl *)
{
    std::cout.setstate(std::ios::failbit); // the solver prints a line for each solve
    tiny_solver.settings->max_iter = std::atoi(std::getenv("ITERATIONS"));
    estimate.setZero();
    predicted.setZero();
}

int ctl_step(ctl *, const double *reading, double *action)
{
    TinyWorkspace *work = tiny_solver.work;
    const auto x = matrix<STATES, 1>(reading);
    estimate += BANDWIDTH * (x - predicted - estimate);
    const Eigen::Matrix<double, CTL_INPUTS, 1> steady = matrix<CTL_INPUTS, STATES>(STEADY_U) * estimate;
    work->x.col(0) = matrix<STATES, STATES>(ROTATION) * (x - matrix<STATES, STATES>(STEADY_X) * estimate);
    work->u_min.colwise() = matrix<CTL_INPUTS, 1>(U_MIN) - steady;
    work->u_max.colwise() = matrix<CTL_INPUTS, 1>(U_MAX) - steady;
    solve(&tiny_solver);
    Eigen::Map<Eigen::Matrix<double, CTL_INPUTS, 1>> u(action);
    u = tiny_solver.solution->u.col(0) + steady;
    predicted = matrix<STATES, STATES>(A) * x + matrix<STATES, CTL_INPUTS>(B) * u;
    return 0;
}
