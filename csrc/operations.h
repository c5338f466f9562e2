// Everything that a back end implements: one struct of arguments for each operation.
//
// T is float or double. Any size may be zero unless it says otherwise. Outputs arrive
// uninitialised. The same input gives the same bits, and no operation waits for the device.
#pragma once

#include <variant>

#include "common/loss.h"
#include "common/margins.h"
#include "common/program.h"
#include "common/samples.h"
#include "common/working_set.h"

namespace vcfast {

// The rows x and z of a kernel matrix, both dense or both sparse. An entry's bits depend only on
// its two rows and the centre, and not on their order or on the other rows. NaN stays NaN.
template <class T>
struct Operands {
  Kernel kernel;
  Samples<T> x;
  Samples<T> z;
  // Null, or a point amid dense rows, which asks for the product form (samples.h) if the measure
  // has one. For Manhattan distances a back end may pass over the values that equal the centre's.
  const T* centre = nullptr;
};

// Some operations take a stack of `problems` of one shape, with dense rows. Every array, gamma
// too, then holds one problem's after another's, and problem(at) is the operation on one alone.

// out[i, j] = k(x_i, z_j).
template <class T>
struct Gram : Operands<T> {
  T* out;
  // Whether `out` arrives with the products (x_i - centre).(z_j - centre), which a back end may
  // use. An entry's bits then depend on them too.
  bool has_products = false;
  // Null, or [z.rows, 2]: a range of rows for each column. If x is z, a back end may leave those
  // entries and their mirror images as they are, or copy one to the other.
  const Index* unneeded = nullptr;
  Index problems = 1;  // a stack has neither of the two above

  VCFAST_SHARED Gram problem(Index at) const {
    Gram one = *this;
    one.kernel.gamma += at;
    one.x.data = this->x.row(at * this->x.rows);
    one.z.data = this->z.row(at * this->z.rows);
    one.centre = this->centre ? this->centre + at * this->x.columns : nullptr;
    one.out += at * this->x.rows * this->z.rows;
    one.problems = 1;
    return one;
  }
};

// out[g, e] = the kernel's profile of measures[e], with gamma = kernel.gamma[g]: many Gram matrices
// from one matrix of measures.
template <class T>
struct ApplyProfile {
  Kernel kernel;
  Index count;
  const T* measures;
  Index entries;
  T* out;
};

// out = K(x, z) weights, without storing K. Sums run in T over a few hundred terms at most, and in
// float64 from there. Equal rows of x give equal bits. With Measure::stored, K is x.
template <class T>
struct Product : Operands<T> {
  const T* weights;  // [z.rows]
  double* out;       // [x.rows]
};

// As Product, with each term in float64, as a duality gap needs.
// Rows of z without weight may be passed over, so an entry that is not finite may go unseen there.
template <class T>
struct PreciseProduct : Operands<T> {
  const double* weights;  // [z.rows]
  double* out;            // [x.rows]
};

// out[s] = the sum of weights[t] matrix[rows[t]] for t from starts[s] up to starts[s + 1], in
// float64. Rows without weight are not read.
template <class T>
struct CombineRows {
  const T* matrix;
  Index columns;
  Index stride;       // between rows, so that the matrix may be some columns of a wider one
  const Index* rows;  // [count], as are the weights
  const double* weights;
  Index count;
  const Index* starts;  // [sums + 1], or null for one sum of all the terms
  Index sums;
  double* out;  // [sums, columns]

  VCFAST_SHARED const T* row(Index term) const { return matrix + rows[term] * stride; }
  VCFAST_SHARED Index start(Index sum) const { return starts ? starts[sum] : sum * count; }
};

// out[i] = x_i . weights, with each term in float64.
template <class T>
struct MultiplyRows {
  Samples<T> x;
  const double* weights;  // [x.columns]
  double* out;            // [x.rows]
};

// With c_ij = coefficients[i row_stride + j column_stride], plus c_ji if add_transpose:
//   grad_x[i] = sum_j c_ij dk(x_i, z_j) / dx_i,    grad_gamma[i] = sum_j c_ij dk(x_i, z_j) /
//   dgamma.
// For the decays on either distance, and the power on the dot product. K is not stored, and sums
// run as in Product. |0| has the derivative 0, and an entry that underflows contributes 0.
template <class T>
struct Gradient {
  Kernel kernel;
  Matrix<const T> x;
  Matrix<const T> z;
  const T* coefficients;
  Index row_stride;  // 0 when every row has the same coefficients
  Index column_stride;
  bool add_transpose;
  T* grad_x;           // [x.rows, x.columns]
  double* grad_gamma;  // [x.rows]
  Index problems = 1;
  Index problem_stride = 0;  // of the coefficients

  VCFAST_SHARED Gradient problem(Index at) const {
    Gradient one = *this;
    one.kernel.gamma += at;
    one.x.data = x.row(at * x.rows);
    one.z.data = z.row(at * z.rows);
    one.coefficients += at * problem_stride;
    one.grad_x += at * x.rows * x.columns;
    one.grad_gamma += at * x.rows;
    one.problems = 1;
    return one;
  }
};

// The linear kernel's gradient, for symmetric coefficients whose rows sum to zero:
//   grad_x[i] = 2 sum_j coefficients[i, j] x_j.
// Rows are measured from one another, so they may lie far from the origin.
template <class T>
struct LinearGradient {
  Matrix<const T> x;
  const T* coefficients;  // [x.rows, x.rows]
  T* grad_x;
};

// The paper's objectives (softmax_adam.h) at given logits, on at least one row for each side.
// The kernel is in its relative form, a power, or stored. A linear one costs O(rows columns), and
// works on differences from x's first row.
template <class T>
struct Objective {
  Kernel kernel;
  Matrix<const T> x;
  const bool* on_second_side;  // [rows] for the hulls, null for the ball
  const T* logits;
  double ridge;
  T* value;
  T* grad_logits;   // [rows]
  T* coefficients;  // [rows]: the u of value = u' A u, that is s w, or w less 1 at the farthest row
};

enum GramFault : std::int32_t { kHasNonFinite = 1, kAsymmetric = 2, kNegativeMinor = 4 };

// Sets *faults to the union of the faults of a square matrix. With slack = kIndefiniteSlack times
// the greatest |K_ii|: asymmetric if |K_ij - K_ji| > slack; a negative minor if K_ii < -slack or
// |K_ij| > sqrt(max(K_ii, 0)) sqrt(max(K_jj, 0)) + slack. Beside kHasNonFinite the rest is moot.
template <class T>
struct CheckGram {
  Matrix<const T> matrix;
  std::int32_t* faults;
  Index problems = 1;

  VCFAST_SHARED CheckGram problem(Index at) const {
    return {{matrix.row(at * matrix.rows), matrix.rows, matrix.rows}, faults + at};
  }
};

// out[i, j] = matrix[rows[i], rows[j]].
template <class T>
struct Submatrix {
  Matrix<const T> matrix;
  const Index* rows;
  Index count;
  T* out;
  float* narrow_out;  // is written instead if `out` is null
};

// SMO steps until a problem meets judge()'s rule (program.h). The value and the gap that are
// reported are always computed afresh from the weights that are returned, even after no steps.
template <class T>
struct SolveExact {
  Batch<T> batch;
  double tol;
  bool warm;  // start from batch.weights if can_start_warm, or else from cold_weight
  // Null, or [rows] for one pair of classes on the host: whether each row is of the second. The
  // rows may then be in any order, and a row's weight against its own class is written, as 0.
  const bool* is_second = nullptr;
};

// Adam on the logits (softmax_adam.h). A problem has converged once a step moves its value by at
// most tol. The value and the gap are those of the last iterate; as in judge(), the hulls' gap is
// at most the value, and a value is never negative. A side whose remaining rows have a logit of
// NaN or +inf, or none that is finite, starts from zeros. A row at -inf never gains weight.
template <class T>
struct SolveAdam {
  Batch<T> batch;
  double lr;
  double tol;
  double* logits;   // these three are laid out as batch.weights, and initialised by the caller
  double* means;    // Adam's first moments
  double* squares;  // and its second
};

// Sets the gradient from the products, and reports on the weights. T is the type of K's entries.
// The rule is judge()'s, or judge_adam()'s with *problem.value as the last step's value.
template <class T>
struct TakeGap {
  LargeProblem problem;
  double tol;
  bool is_adam;
};

// Fills the set with each side's rows of greatest priority() (working_set.h); of equals, the first.
template <class T>
struct SelectWorkingSet {
  LargeProblem problem;
  WorkingSet set;
  double* recent_violations;  // [problem.rows], which start at zero
};

// SMO steps among the set's rows, if the problem is kRunning; it is kStopped if there are none to
// take. Updates the weights and n_iter, and leaves the products and the gradient out of date.
template <class T>
struct SolveWorkingSet {
  LargeProblem problem;
  WorkingSet set;
  const T* block;   // K on the set's rows
  double* changes;  // [set.size]: of s w
  double* history;  // null, or [kMostStepsPerRow set.size]: the value after each step
};

// For each solved pair of hulls, and each row with weight: the squared distance, under K + ridge,
// from the row to the affine hull of the pair's other rows with weight (span.h). Other entries of
// `out`, which is laid out as batch.weights, are left as they are.
template <class T>
struct Span {
  Batch<T> batch;
  Index most_support;  // pairs with more rows that have weight are passed over
  const bool* wanted;  // [batch.rows], or null for all; the others may be passed over too
  double* out;
};

// Solves the optimality conditions' linear system through the same factor (span.h), for each ball
// or pair. On the rows with weight, `out` gets the t that sums to 0 on each side, and for which (K
// + ridge) t - right is constant on each side. `wanted` is null.
template <class T>
struct SolveOnSupport : Span<T> {
  const double* right;  // as batch.weights
  // As batch.values: the least squared pivot over the greatest squared distance under K from the
  // factor's origin. Without a ridge that is round-off if the system is singular. Problems that are
  // passed over, or have under two rows with weight, get neither this nor `out`.
  double* pivot_shares;
};

// For each solved pair of hulls, the margins (margins.h) of its two classes' rows, whether they
// have weight, have none or are left out. Given spans, each wanted row gets its leave-one-out
// margin. Tables are laid out as batch.weights, and entries that belong to no pair are left as they
// are.
template <class T>
struct Margins {
  Batch<T> batch;
  const double* offsets;          // as batch.values, as a solve reports them
  const double* spans_sq;         // or null, and then so are the next three
  const bool* wanted;             // as in Span
  const double* left_out_shares;  // [batch.rows]: what leave-one-out takes; null for all weight
  double* shifts;                 // written for the wanted rows
  double* margins;
  Index* supports;  // as batch.values: how many rows have weight

  VCFAST_SHARED bool is_wanted(Index row) const { return !wanted || wanted[row]; }

  // `at` is the row's index in the tables, where its fitted margin stands.
  VCFAST_SHARED void leave_one_out(const Problem<T>& problem, Index row, Index at,
                                   double inverse_total) const {
    if (!is_wanted(row)) return;
    shifts[at] = 0;
    if (is_left_out(problem.ridge[row])) return;  // its margin is already an out-of-fold one
    const LeaveOneOut without{batch.weights[at] * multiplier_scale(batch.values[problem.result_at]),
                              spans_sq[at], problem.ridge[row],
                              left_out_shares ? left_out_shares[row] : 1};
    margins[at] -= without.fall();
    shifts[at] = without.shift<T>(inverse_total);
  }
};

// Sorts rows by label, stably. Rows that take no part come last in `order`, and are zero in
// `grouped` and `lengths`.
template <class T>
struct GroupRows {
  Matrix<const T> x;  // at least one row
  Labels labels;
  bool normalize;  // scale rows to unit length; a row of zeros stays one
  Index* order;    // [rows]: where in x each grouped row came from
  Index* starts;   // as in Classes; entries past starts[*count] are not written
  Index* count;
  T* grouped;       // as x
  double* lengths;  // [rows]: of the grouped rows, before scaling
  LossRidge ridge;
  double* ridges;  // [rows]: each grouped row's, and the constant for those that are left out
};

// The way back through GroupRows. A row of zeros gets no gradient if rows were normalised.
template <class T>
struct UngroupGradient {
  Matrix<const T> grouped;  // may lack the rows that were left out; either way those get zeros
  const T* grad_grouped;    // as grouped
  const double* lengths;
  const Index* order;
  Classes classes;
  bool normalize;
  Matrix<T> grad_x;
};

// The mean of the pairs' terms (loss.h), which is 0 without pairs. Each D^2 and R^2 is replaced by
// the loss's derivative with respect to it. If a length is not finite, the loss and all of those
// derivatives are NaN.
template <class T>
struct LossValue {
  LossForm form;
  Classes classes;
  const double* lengths;  // of the grouped rows
  double* distances_sq;   // by pair number
  double* radius_sq;      // null but for the ratio
  T* loss;
  double* offset = nullptr;  // if not null, it gets LossForm::offset
  // Null, or for the closest rivals the derivative by the scatter, which is then taken out.
  double* grad_scatter = nullptr;
  // The scatter is the sum of these, by grouped row, or if they are null it is found from K.
  const double* scatters = nullptr;
  Matrix<const T> matrix{};
};

// The derivative, with respect to K, of a function of the pairs' D^2 and perhaps the ball's R^2:
//   out = sum over pairs of grad_distance_sq (s w)(s w)' + grad_radius_sq (diag(theta) - theta
//   theta'),
// and of the scatter (loss.h).
// Rows and columns that belong to no class are zero.
template <class T, class Weight = double>
struct GramGradient {
  Classes classes;
  const Weight* weights;           // [capacity, out.rows], as in Batch
  const double* grad_distance_sq;  // by pair number
  const double* ball_weights;      // theta, or null
  const double* grad_radius_sq;
  Matrix<T> out;
  const double* grad_scatter;  // or null
};

// A whole step of the loss with the linear kernel, solved by SMO: the operations from GroupRows to
// UngroupGradient in turn (loss_step.h), on memory of its own.
template <class T>
struct LossStep {
  Matrix<const T> x;  // these four are as in GroupRows
  Labels labels;
  bool normalize;
  LossRidge ridge;
  LossForm form;
  double tol;
  Index max_iter;
  T* loss;
  T* grad_x;  // null if it is not wanted
};

// The same under a positive ridge, and not for the ratio, by the steps of ridged.h. For a given
// number of classes, time and memory are linear in the rows.
template <class T>
struct RidgedLoss : LossStep<T> {
  bool with_scatter;  // as in LossValue
  // Null, or the rows as GroupRows would sort them, and then `classes` replaces the labels. On CUDA
  // sorting here takes the square of the rows, and so does the memory unless `capacity` is small.
  const Index* order;
  Classes classes;
  bool may_store;        // whether the Gram matrix fits the budget; it must without `order`
  double* distances_sq;  // null, or by pair number: the pairs' D^2
  double* offset;        // as in LossValue
};

// Scores rows from their kernel values K against support vectors that are sorted by class, as
// LIBSVM's svm_predict_values does. With every term in float64, the score for a against b > a is
//
//   offsets[pair_number(a, b)] + sum over a's vectors i of multipliers[b, i] K_i
//                              - sum over b's vectors i of multipliers[a, i] K_i.
//
// A class may have no vectors. The kernel values must be finite. On the CPU, a row's bits do not
// depend on the other rows.
template <class T>
struct Predict {
  enum class Wanted {
    // scores[pair, row]. The kernel values come transposed, as [vectors, rows], so that a vector
    // whose multiplier is zero can be skipped for many rows at once.
    all_pairs,
    // scores[row, j], for own_classes[row] against rivals[row, j]. It is 0 against itself.
    listed_pairs,
    // winners[row], by knockout() of knockout.h.
    winners,
  };
  Wanted wanted;
  Index rows, classes, listed;
  Matrix<const T> kernel_values;     // [rows, vectors], but see all_pairs
  const Index* class_starts;         // [classes + 1]
  Matrix<const double> multipliers;  // [classes, vectors]: against each class
  const double* offsets;             // [pairs]
  const Index* own_classes;          // [rows]
  const Index* rivals;               // [rows * listed]
  double* scores;
  Index* winners;

  // The constant in the score for one class against another, in either order.
  VCFAST_SHARED double offset(Index own, Index rival) const {
    const double of_pair = offsets[pair_number(own, rival)];
    return own < rival ? of_pair : -of_pair;
  }
};

inline constexpr int kMostShapleyNodes = 12;

// Shapley values of each row's score for one class against another, under a kernel that is a
// product of decays, one for each column of features. With k_ij support vector i's factor for
// column j, m_ij its mean over the values that an absent column is drawn from, and a_i its signed
// multiplier,
//
//   out_j = sum_i a_i (k_ij - m_ij) integral from 0 to 1 of product_{l != j} (m_il + t (k_il -
//   m_il)).
template <class T>
struct Shapley {
  Kernel kernel;
  Matrix<const T> x;
  const Index* pairs;           // [x.rows, 2]: the class, and its rival
  const Index* feature_starts;  // [columns + 1]
  const Index* starts;          // [classes + 1]: the support vectors are sorted by class
  Index columns, classes, count, nodes;
  const T* vectors;      // [x.columns, count]
  const T* absent;       // [columns, count]: m
  const T* multipliers;  // [classes, count]: against each class
  const T* abscissas;    // [nodes], as are the weights: the quadrature for t, inside (0, 1)
  const T* weights;
  double* out;  // [x.rows, columns]
};

// Only the CPU has the rest. A GPU caches no rows, and the others are small, or take many small
// steps in turn.

// Keeps entries that lie in [-1, 0], as a relative decay's do, in 16 bits: as the nearest multiple
// of -kRoundedStep. NaN becomes 0.
inline constexpr double kRoundedStep = 1.0 / UINT16_MAX;

template <class T>
struct RoundEntries {
  Matrix<const T> matrix;
  std::uint16_t* out;
};

// out = the sum of weights[t] matrix[rows[t]] for such a matrix. Sums run as in Product.
template <class T>
struct CombineRounded {
  Matrix<const std::uint16_t> matrix;
  const Index* rows;  // [count], as are the weights
  const double* weights;
  Index count;
  double* out;  // [matrix.columns]
};

// For each candidate's costs and each pair of classes, the primal solver minimises the squared
// hinge
//
//   (w' R w + sum_i cost_i max(slack_i, 0)^2) / 2,   slack_i = 1 - sign_i (phi_i . w + b),
//
// whose least value is 2 / D^2. With a Nystroem basis, phi_i holds row i's kernel values against
// the two classes' basis rows, w adds up to zero, and R is those rows' centred Gram matrix. Without
// one, phi_i = x_i and R = I. A cost of 0 leaves a row out, but its phi must be finite. A class
// without rows loses, by a constant score of 1, and D^2 is then infinite. The two operations below
// differ only in where phi is.
struct PrimalBatch {
  Matrix<const double> costs;  // [candidates, rows]
  Index pairs;
  Index folds;        // each candidate starts from the one so many before it
  double jitter;      // this share of R's mean diagonal is added to its diagonal
  double tol;         // of the duality gap, as a share of D^2
  double least_gain;  // it also stops if a step would gain at most this share of the objective
  Index max_iter;
  Matrix<double> weights;  // [candidates, every pair's w in turn]
  double* reports;         // [5, candidates, pairs]: D^2, its gap, the Status, the steps, and b
};

// Gives a pair to each core, which computes and stores its phi. x is dense, and z is the basis.
template <class T>
struct SolveSmallPairs : Operands<T> {
  PrimalBatch batch;
  const Index* row_starts;     // [classes + 1]: x is sorted by class
  const Index* basis_starts;   // the same for z, or null
  const Index* classes;        // [pairs, 2]
  const Index* weight_starts;  // [pairs + 1]: of each pair's w among a candidate's weights
};

// An object in Python, whose methods take a vector and return one. Only the thread that runs the
// operation may call them, and what they raise is thrown.
struct Callbacks {
  void* object;
  void (*call)(void* object, const char* method, const double* in, Index in_size, double* out,
               Index out_size);
};

// Solves one pair, whose phi is left to `Passes` of vcfast/_core/solver/passes.py.
template <class T>
struct SolveLargePair {
  PrimalBatch batch;
  Callbacks passes;
  Index first_rows;  // the first class's rows come first
  bool has_basis;
  bool is_wide;  // too wide for a Hessian, so that only its diagonal is estimated; needs R = I
};

// For each row of squared distances, the `count` least, in rising order; of equals, the first.
// Those that are not finite are passed over, and places that are left get infinity, at column 0.
template <class T>
struct Nearest {
  Matrix<const T> distances_sq;
  Index count;
  double* least;   // [distances_sq.rows, count]
  Index* columns;  // the same
};

// Of the positive entries above a square matrix's diagonal, those at some shares of the way from
// the least to the greatest, rounded down. If there are none, `out` is left alone.
template <class T>
struct Quantiles {
  Matrix<const T> distances;
  const double* shares;  // [count], as is `out`; from 0 to 1
  Index count;
  double* out;
};

// For each row x and each of its anchors a, the straightest path from a through x to another row.
// Rows that equal x are passed over.
template <class T>
struct Straightest {
  Matrix<const T> from_rows;  // squared distances to all rows
  Index anchors;              // for each row
  const T* from_anchors;      // [from_rows.rows, anchors, from_rows.columns]: the same
  const double* to_anchors;   // [from_rows.rows, anchors]: squared; the next two have this shape
  double* cosines;            // of the angle by which the path bends, or -1 if there is none
  Index* ends;
};

// Takes each value through its column's piecewise linear map, which is level beyond its ends. All
// is in float64, whatever T is.
template <class T>
struct Interpolate {
  const double* knots;  // [maps, 2, places]: rising places, and the values there
  Index maps, places;
  const Index* columns;  // [count], or null if the values are whole rows
  Index count;
  double* values;  // [count], which are replaced
};

// For each candidate, minimises the sum over rows of -targets . log softmax(biases - slope
// margins), plus penalty |biases|^2 / 2. All is in float64, whatever T is.
template <class T>
struct Calibrate {
  Index candidates, classes, rows;
  Index parameters;       // 1, or 1 + classes with biases
  const double* margins;  // [candidates, classes, rows]
  const double* targets;  // [classes, rows]
  const double* weights;  // [rows]: the targets' sums
  double penalty;
  bool is_fitted;  // or else the loss is only evaluated
  double* points;  // [candidates, parameters]: the slope and the biases, which arrive as the start
  double* losses;  // [candidates]
};

// For each sample of rows, learns a weight for each column in exp(-measure), by the evidence of a
// Gaussian process on the indicators of the rows' classes.
template <class T>
struct LearnScales {
  Measure measure;
  Matrix<const T> x;
  const Index* owners;    // [x.columns]: which of the `columns` each feature belongs to
  const Index* codes;     // [x.rows]: the classes
  const double* chances;  // [x.rows]: of being drawn, up to a factor
  double unit;            // of the indicators
  const Index* starts;    // [samples + 1]
  Index samples, columns, steps, seed;
  // [samples, columns + 3]: the logarithms of the weights, of a factor for them all, of the signal
  // and of the noise. They arrive as the start.
  double* logs;
  double* gradients;  // as the logs: the last step's
};

// logits[a, row] = biases[a] - log of the sum over b of exp(biases[b] - slope f_ab), where f_ab is
// the row's score for class a against class b, and f_aa = 0. A score that is not finite gives NaN.
template <class T>
struct Couple {
  Index classes, rows;
  const double* scores;  // [pairs, rows]
  double slope;
  const double* biases;
  double* logits;
};

// For a stack of problems: sorts the rows into two classes, takes Gram, and takes SolveExact on the
// hulls and then on the ball. For small ones, calling those in turn would take many times as long.
// The results are those of `Optimum` in operators/optimum.py.
template <class T>
struct SmallOptima {
  Kernel kernel;  // in its relative form, a power, or stored
  Matrix<const T> x;
  Index problems;
  const double* ridges;  // [x.rows] for each problem, as are the labels and the codes
  const Index* labels;   // or null for no hulls
  bool with_ball;
  double tol;
  Index max_iter;
  T* values;
  double* weights;
  double* report;
  Index* codes;
  // False, and the results undefined, if a problem has other than two classes, has no rows or a
  // ridge of NaN, or does not converge.
  bool* is_solved;

  Index programs() const { return (labels != nullptr) + with_ball; }
};

// clang-format off
#define VCFAST_FOR_EACH_DEVICE_OPERATION(X) \
  X(Gram) X(ApplyProfile) X(Product) X(PreciseProduct) X(CombineRows) X(MultiplyRows) X(Gradient) \
  X(LinearGradient) X(Objective) X(CheckGram) X(Submatrix) X(SolveExact) X(SolveAdam) X(TakeGap) \
  X(SelectWorkingSet) X(SolveWorkingSet) X(Span) X(SolveOnSupport) X(Margins) X(GroupRows) \
  X(UngroupGradient) X(LossValue) X(GramGradient) X(LossStep) X(RidgedLoss) X(Predict) X(Shapley)
#define VCFAST_FOR_EACH_OPERATION(X) \
  VCFAST_FOR_EACH_DEVICE_OPERATION(X) X(RoundEntries) X(CombineRounded) X(Nearest) X(Quantiles) \
  X(Straightest) X(Interpolate) X(Calibrate) X(LearnScales) X(SolveSmallPairs) X(SolveLargePair) \
  X(SmallOptima) X(Couple)
// clang-format on

#define VCFAST_BOTH_TYPES(Name) , Name<float>, Name<double>
using Operation = std::variant<std::monostate VCFAST_FOR_EACH_OPERATION(VCFAST_BOTH_TYPES)>;

// A back end is a namespace that declares run() for every operation, defines each beside
// VCFAST_INSTANTIATE, and exports one Dispatch that visits the variant.
using Dispatch = void(const Context&, const Operation&);

#define VCFAST_DECLARE(Name) \
  template <class T>         \
  void run(const Context&, const Name<T>&);

#define VCFAST_INSTANTIATE(Name)                         \
  template void run(const Context&, const Name<float>&); \
  template void run(const Context&, const Name<double>&)

}  // namespace vcfast
