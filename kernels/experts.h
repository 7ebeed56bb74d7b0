// A mixture of experts: each row goes through k of a layer's many MLPs.
//
// No shape here depends on which experts were chosen, and the host never learns it. So these operations
// neither allocate nor wait, and a graph can hold them.
#pragma once

#include "kernels/matmul.h"

namespace baton {

constexpr int kMaxExperts = 1024;
constexpr int kMaxExpertsPerToken = 32;

/// Who goes where. A *visit* is one row's use of one expert. The rows * k visits are numbered by expert, and
/// within an expert by row, so every rank numbers them alike and an expert's visits lie together.
struct Routes {
  Tensor choices;  // int32 [rows, k]: a row's experts, the best first
  Tensor weights;  // float32 [rows, k]: what each one's output counts for
  Tensor visits;   // int32 [rows, k]: the number of each one's visit
  Tensor sources;  // int32 [1, rows * k]: the row that makes each visit
  Tensor starts;   // int32 [1, experts + 1]: expert e has the visits [starts[e], starts[e + 1])
};

/// For each row, p = softmax(x router^T). It chooses the k experts with the greatest p + bias; ties go to the
/// lowest id, and NaN counts as -infinity, so any row at all gets k different experts. Their weights are
/// their p, without the bias; if `normalize`, divided by max(their sum, least_sum). Fills all of `routes`.
/// Shapes:   x is [rows, hidden]. router is [experts, hidden], float32, exact and not gated.
///           bias is absent or float32 [1, experts].
///           `scores`, float32 [rows, experts], is working memory.
///           k <= experts <= kMaxExperts, and k <= kMaxExpertsPerToken. There may be no rows.
/// Numerics: all in float32, in an order set by hidden, experts and k alone. A row has the same choices and
///           weights with any other rows beside it.
struct RouteTokens {
  Tensor x;
  PackedMatrix router;
  Tensor bias;
  bool normalize = false;
  float least_sum = 0;
  Tensor scores;
  Routes routes;
};

/// One matrix for each expert in `held`. They have one shape, type and format, and lie `stride` bytes apart.
struct ExpertMatrices {
  PackedMatrix first;  // that of held.begin
  int64_t stride = 0;  // a multiple of 256
  Range held;

  constexpr PackedMatrix of(int expert) const {
    PackedMatrix matrix = first;
    matrix.data += (expert - held.begin) * stride;
    return matrix;
  }
};

/// For each visit v to a held expert e, row v of out is the Matmul of e's matrix, gated or not, with no bias.
/// Its input is row sources[v] of x if `gather`, else row v. Only the weights of visited experts are read.
/// Shapes:   x is [rows, inputs] if `gather`, else [rows * k, inputs]; out is [rows * k, outputs].
///           They do not overlap. The rows of visits to other experts are neither read nor written, and
///           nothing outside out's columns is written.
///           There may be no rows, no outputs and no held experts.
/// Numerics: as Matmul's, in every format. A visit has the same bits whichever other visits there are,
///           whichever experts are held, and at any place in any slice of the matrix.
struct ExpertMatmul {
  Tensor x;
  bool gather = false;
  ExpertMatrices weights;
  Routes routes;
  Tensor out;
};

/// out[r] = (the sum over j of weights[r][j] * x[visits[r][j]]) + shared[r]. A choice outside `experts` adds
/// nothing, and its row of x is not read.
/// Shapes:   x is [rows * k, cols], out [rows, cols], and shared absent or [rows, cols], all of one type.
///           Each may be any slice of the columns of a wider tensor.
///           There may be no rows or no columns.
/// Numerics: each element is summed in float, from zero, in the order of j and then `shared`. It has the same
///           bits at any place in any slice.
struct CombineExperts {
  Tensor x;
  Routes routes;
  Range experts;
  Tensor shared;
  Tensor out;
};

}  // namespace baton
