// A matmul can read an operand transposed and stay a named op, so no transposed copy is needed.
//
//   %t = linalg.transpose ins(%w)
//   linalg.matmul ins(%x, %t)       becomes   linalg.matmul indexing_maps = [.., (n, k), ..]
//   ins(%x, %w)
#include "kernel/inline.h"
#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"
#include "passes/fuse/fusion.h"

enum { MOST_MATMUL_RANK = 3 };

static int swapped_dim(int dim, int rank) { return dim < rank - 2 ? dim : 2 * rank - 3 - dim; }

// The tensor that `value` is a copy of with the last two dimensions swapped, or null.
static MlirValue untransposed(const Job *job, MlirValue value) {
  const Step *step = job_source(job, value);
  const Loop *loop = step && step->loop && !step->loop->reduced ? step->loop : NULL;
  const Access *output = loop ? output_for(loop, value) : NULL;
  if (!output || node_at(&loop->body, output->node)->op != OP_INPUT || output->init.ptr)
    return NO_VALUE;
  const Access *input = &loop->inputs.items[node_at(&loop->body, output->node)->detail];
  int rank = output->map.rows;
  if (rank < 2 || input->map.rows != rank || input->type != output->type ||
      !is_projection(loop, input) || is_mutable(&job->placement, input->value) ||
      is_mutable(&job->placement, value) ||
      is_on_host(&job->placement, input->value) != is_on_host(&job->placement, value))
    return NO_VALUE;
  for (int dim = 0; dim < rank; dim++)
    if (row_counter(input->map, dim) != row_counter(output->map, swapped_dim(dim, rank)))
      return NO_VALUE;
  return input->value;
}

// A loop reads a constant of one repeated number as that number, so its transpose looks like a
// fill.
static MlirValue rearranged_splat(const Job *job, MlirValue value) {
  const Step *step = job_source(job, value);
  MlirType type = mlirValueGetType(value);
  Bits bits;
  if (!step || !step->loop || step->loop->on_host || !mlirShapedTypeHasStaticShape(type) ||
      !operand_count(step->op) || rank_of(operand(step->op, 0)) != rank_of(value) ||
      !constant_bits(operand(step->op, 0), &bits) || is_mutable(&job->placement, value))
    return NO_VALUE;
  const Node *node = node_at(&step->loop->body, output_for(step->loop, value)->node);
  if (node->op != OP_CONSTANT)
    return NO_VALUE;
  Builder builder = builder_before(step->op);
  return build_splat(&builder, type, node->detail);
}

static void swap_last_indices(MlirOperation matmul, int position) {
  MlirContext context = mlirOperationGetContext(matmul);
  MlirAttribute written = mlirLinalgGetIndexingMapsAttribute(matmul), maps[3];
  for (int i = 0; i < COUNT(maps); i++)
    maps[i] = mlirArrayAttrGetElement(written, i);
  MlirAffineMap map = mlirAffineMapAttrGetValue(maps[position]);
  MlirAffineExpr indices[MOST_MATMUL_RANK];
  int rank = (int)mlirAffineMapGetNumResults(map);
  for (int dim = 0; dim < rank; dim++)
    indices[dim] = mlirAffineMapGetResult(map, swapped_dim(dim, rank));
  maps[position] = mlirAffineMapAttrGet(
      mlirAffineMapGet(context, mlirAffineMapGetNumDims(map), 0, rank, indices));
  mlirOperationSetAttributeByName(matmul, ref("indexing_maps"),
                                  mlirArrayAttrGet(context, COUNT(maps), maps));
}

bool absorb_transposes(Job *job) {
  bool changed = false;
  FOR_EACH (step, job->steps) {
    int rank = op_is(step->op, "linalg.matmul")         ? 2
               : op_is(step->op, "linalg.batch_matmul") ? 3
                                                        : 0;
    for (int i = 0; rank && i < 2; i++) {
      MlirValue source = untransposed(job, operand(step->op, i));
      if (source.ptr && rank_of(source) == rank)
        swap_last_indices(step->op, i);
      else if (!(source = rearranged_splat(job, operand(step->op, i))).ptr)
        continue;
      mlirOperationSetOperand(step->op, i, source);
      changed = true;
    }
  }
  return changed;
}
