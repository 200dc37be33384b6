// The scalar program of a pointwise op, as an array of nodes. Operands come before their users,
// equal nodes are one node, and exact ops on constants are folded as they are added.
#ifndef NPU_OPS_BODY_H
#define NPU_OPS_BODY_H

#include "support/ir.h"
#include "support/scalar_ops.h"

enum { NO_NODE = -1 };

typedef struct {
  Opcode op;
  NpuType type; // Signless.
  int operands[3];
  // A constant's bits, a predicate, an axis's number, a reduction's combiner, or the input that is
  // read or subscripted.
  Bits detail;
  MlirLocation location;
} Node;

typedef struct {
  Arena *arena;
  VEC(Node) nodes;
  MlirLocation location; // New nodes get it.
  int *buckets;
  int bucket_count;
} Body;

// Each returns the number of a node that has the wanted value.
int body_add(Body *body, Node node);
int body_leaf(Body *body, Opcode op, NpuType type, Bits detail);
int body_number(Body *body, NpuType type, double value);
// For ops whose result has the type of their last operand. Pass NO_NODE for operands they lack.
int body_apply(Body *body, Opcode op, int a, int b, int c);
int body_cast(Body *body, Opcode op, int a, NpuType type);
int body_compare(Body *body, int predicate, int a, int b);
// A reduction itself is never of a half or index type: those are combined in f32 or i64.
int body_reduce(Body *body, Opcode combiner, int a);
// Converts as PyTorch does; `from` and `to` say whether integers are unsigned.
int body_convert(Body *body, int node, NpuType from, NpuType to);
// Adds a node of another body, whose nodes are `renumbered` in this one.
int body_import(Body *body, Node node, const int *renumbered);

static inline const Node *node_at(const Body *body, int node) { return &body->nodes.items[node]; }
static inline NpuType node_type(const Body *body, int node) { return node_at(body, node)->type; }
static inline bool is_constant(const Body *body, int node) {
  return node_at(body, node)->op == OP_CONSTANT;
}
// The type that a node computes on: for a comparison or cast, that of its operand.
NpuType node_operand_type(const Body *body, const Node *node);

// Whether a reduction may combine with this op: it is commutative, and associative but for
// rounding.
bool is_combiner(Opcode op);
static inline bool combines_floats(Opcode combiner) { return combiner < OP_CMPF; }
// What a reduction over no elements gives.
Bits reduction_identity(Opcode combiner, NpuType type);

// Marks all that the marked ones among the first `count` nodes depend on.
void mark_operands(const Body *body, bool *marked, int count);
// Lists the nodes that index a gather, and returns their number.
int gather_indices(const Body *body, const Node *gather, int indices[NPU_MAX_RANK]);

#define FOR_OPERANDS(i, node) for (int i = 0; i < 3 && (node)->operands[i] != NO_NODE; i++)

#endif
