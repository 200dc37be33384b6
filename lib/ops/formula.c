#include "ops/formula.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_NAMES = 32 };

// A term, or a number that has no type yet (NO_NODE).
typedef struct {
  Term term;
  double number;
} Item;

typedef struct {
  Body *body;
  const char *at;
  NpuType type, stored_type;
  int name_count;
  MlirStringRef names[MAX_NAMES];
  Item values[MAX_NAMES];
} Parser;

// For floats, signed integers and unsigned integers.
typedef struct {
  const char *symbol;
  int precedence;
  bool compares;
  int choices[3];
} Operator;

// A symbol comes before any that it starts with.
static const Operator OPERATORS[] = {
    {"<<", 6, false, {NO_OPCODE, OP_SHLI, OP_SHLI}},
    {">>", 6, false, {NO_OPCODE, OP_SHRSI, OP_SHRUI}},
    {"==", 4, true, {CMPF_OEQ, CMPI_EQ, CMPI_EQ}},
    {"!=", 4, true, {CMPF_UNE, CMPI_NE, CMPI_NE}},
    {"<=", 5, true, {CMPF_OLE, CMPI_SLE, CMPI_ULE}},
    {">=", 5, true, {CMPF_OGE, CMPI_SGE, CMPI_UGE}},
    {"<", 5, true, {CMPF_OLT, CMPI_SLT, CMPI_ULT}},
    {">", 5, true, {CMPF_OGT, CMPI_SGT, CMPI_UGT}},
    {"|", 1, false, {NO_OPCODE, OP_ORI, OP_ORI}},
    {"^", 2, false, {NO_OPCODE, OP_XORI, OP_XORI}},
    {"&", 3, false, {NO_OPCODE, OP_ANDI, OP_ANDI}},
    {"+", 7, false, {OP_ADDF, OP_ADDI, OP_ADDI}},
    {"-", 7, false, {OP_SUBF, OP_SUBI, OP_SUBI}},
    {"*", 8, false, {OP_MULF, OP_MULI, OP_MULI}},
    {"/", 8, false, {OP_DIVF, OP_DIVSI, OP_DIVUI}},
    {"%", 8, false, {OP_REMF, OP_REMSI, OP_REMUI}},
    {"max", 0, false, {OP_MAXIMUMF, OP_MAXSI, OP_MAXUI}},
    {"min", 0, false, {OP_MINIMUMF, OP_MINSI, OP_MINUI}},
};

static Item expression(Parser *parser);

static void require(const Parser *parser, bool condition) {
  if (!condition) {
    fprintf(stderr, "error: malformed formula before '%s'\n", parser->at);
    abort();
  }
}

static bool accept(Parser *parser, char symbol) {
  parser->at += strspn(parser->at, " ");
  bool found = *parser->at == symbol;
  parser->at += found;
  return found;
}

static Item item_of(int node, NpuType type) { return (Item){{node, type}, 0}; }
static Item number_of(double number) { return (Item){{NO_NODE, NPU_NO_TYPE}, number}; }

// Gives numbers the type of the items beside them, and returns that type.
static NpuType unify(Parser *parser, Item *items, int count) {
  NpuType type = parser->type;
  for (int i = count; i-- > 0;)
    if (items[i].term.node != NO_NODE)
      type = items[i].term.type;
  for (int i = 0; i < count; i++)
    if (items[i].term.node == NO_NODE)
      items[i] = item_of(body_number(parser->body, type, items[i].number), type);
  return type;
}

// An opcode, or a predicate.
static int choose(const Operator *op, NpuType type) {
  int choice = op->choices[is_float(type) ? 0 : TYPES[type].is_unsigned ? 2 : 1];
  if (type != NPU_BOOL || op->compares)
    return choice;
  if (choice == OP_ADDI || choice == OP_MAXUI) // Bools saturate.
    return OP_ORI;
  return choice == OP_MULI || choice == OP_MINUI ? OP_ANDI : choice;
}

static Item binary(Parser *parser, const Operator *op, Item left, Item right) {
  Item items[] = {left, right};
  NpuType type = unify(parser, items, 2);
  int choice = choose(op, type);
  int a = items[0].term.node, b = items[1].term.node;
  if (op->compares)
    return item_of(body_compare(parser->body, choice, a, b), NPU_BOOL);
  require(parser, choice != NO_OPCODE);
  return item_of(body_apply(parser->body, (Opcode)choice, a, b, NO_NODE), type);
}

static const Operator *operator_at(const char *text) {
  for (const Operator *op = OPERATORS; op < OPERATORS + COUNT(OPERATORS); op++)
    if (*text == *op->symbol && strncmp(text, op->symbol, strlen(op->symbol)) == 0)
      return op;
  return NULL;
}

// bits() and from_bits() reinterpret, unsigned() too; to_f32() and its like convert.
static bool call_conversion(Parser *parser, MlirStringRef name, Term a, Item *item) {
  Body *body = parser->body;
  int width = TYPES[a.type].bits;
  NpuType type = ref_is(name, "bits")        ? integer_type(width, false)
                 : ref_is(name, "unsigned")  ? integer_type(width, true)
                 : ref_is(name, "from_bits") ? (width == 64 ? NPU_F64 : NPU_F32)
                                             : NPU_NO_TYPE;
  if (type != NPU_NO_TYPE) {
    *item = item_of(body_cast(body, OP_BITCAST, a.node, type), type);
  } else if (strncmp(name.data, "to_", 3) == 0) {
    type = type_named(c_string(body->arena, name) + 3);
    *item = item_of(body_convert(body, a.node, a.type, type), type);
  }
  return type != NPU_NO_TYPE;
}

// What reduce_add() and its like combine with; NULL for any other function.
static const Operator *reducing_operator(MlirStringRef name) {
  static const char *const symbols[][2] = {
      {"reduce_add", "+"}, {"reduce_mul", "*"}, {"reduce_max", "max"}, {"reduce_min", "min"}};
  for (int i = 0; i < COUNT(symbols); i++)
    if (ref_is(name, symbols[i][0]))
      return operator_at(symbols[i][1]);
  return NULL;
}

static Item call(Parser *parser, MlirStringRef name) {
  Item items[MAX_NAMES], converted;
  int count = 0;
  do
    items[count++] = expression(parser);
  while (accept(parser, ','));
  require(parser, accept(parser, ')'));
  NpuType type = unify(parser, items, count);
  Body *body = parser->body;

  if (ref_is(name, "poly")) { // poly(x, c0, c1, ...) is c0 + c1 x + ..., by Horner's rule.
    int sum = items[count - 1].term.node;
    for (int i = count - 2; i > 0; i--)
      sum = body_apply(body, OP_FMA, sum, items[0].term.node, items[i].term.node);
    return item_of(sum, type);
  }
  if (ref_is(name, "max") || ref_is(name, "min"))
    return binary(parser, operator_at(name.data), items[0], items[1]);
  const Operator *combiner = reducing_operator(name);
  if (combiner)
    return item_of(body_reduce(body, (Opcode)choose(combiner, type), items[0].term.node), type);
  if (ref_is(name, "stored")) // Rounds to the op's own type, where that is f16 or bf16.
    return item_of(body_convert(body,
                                body_convert(body, items[0].term.node, type, parser->stored_type),
                                parser->stored_type, type),
                   type);
  if (call_conversion(parser, name, items[0].term, &converted))
    return converted;
  Term terms[MAX_FORMULA_OPERANDS];
  for (int i = 0; i < MAX_FORMULA_OPERANDS; i++)
    terms[i] = i < count ? items[i].term : (Term){NO_NODE, type};
  Opcode op = opcode_named(name);
  if (op != NO_OPCODE)
    return item_of(body_apply(body, op, terms[0].node, terms[1].node, terms[2].node), type);
  const GraphOp *row = graph_op_named(name);
  require(parser, row != NULL);
  return (Item){formula_apply(body, graph_formula(row, type), type, terms, count), 0};
}

static MlirStringRef identifier(Parser *parser) {
  parser->at += strspn(parser->at, " ");
  const char *start = parser->at;
  while (isalpha(*parser->at) || *parser->at == '_' || (parser->at > start && isdigit(*parser->at)))
    parser->at++;
  return mlirStringRefCreate(start, (size_t)(parser->at - start));
}

static Item literal(Parser *parser) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  char *end;
  double number = strtod_l(parser->at, &end, plain);
  freelocale(plain);
  require(parser, end != parser->at);
  parser->at = end;
  return number_of(number);
}

static Item named(Parser *parser, MlirStringRef name) {
  for (int i = parser->name_count; i-- > 0;)
    if (mlirStringRefEqual(name, parser->names[i]))
      return parser->values[i];
  if (ref_is(name, "WIDTH"))
    return number_of(TYPES[parser->type].bits);
  if (ref_is(name, "LARGEST"))
    return number_of(TYPES[parser->type].largest);
  if (ref_is(name, "COUNT")) { // Of a row's elements.
    int count = body_reduce(parser->body, OP_ADDI, body_number(parser->body, NPU_I64, 1));
    return item_of(body_convert(parser->body, count, NPU_I64, parser->type), parser->type);
  }
  if (ref_is(name, "SIGNED"))
    return item_of(body_number(parser->body, NPU_BOOL, !TYPES[parser->type].is_unsigned), NPU_BOOL);
  require(parser, ref_is(name, "INF") || ref_is(name, "NAN"));
  return number_of(ref_is(name, "INF") ? INFINITY : NAN);
}

static Item unary(Parser *parser) {
  if (accept(parser, '-')) {
    Item item = unary(parser);
    if (item.term.node == NO_NODE)
      return number_of(-item.number);
    if (!is_float(item.term.type))
      return binary(parser, operator_at("-"), number_of(0), item);
    return item_of(body_apply(parser->body, OP_NEGF, item.term.node, NO_NODE, NO_NODE),
                   item.term.type);
  }
  if (accept(parser, '~'))
    return binary(parser, operator_at("^"), unary(parser), number_of(-1));
  if (accept(parser, '(')) {
    Item item = expression(parser);
    require(parser, accept(parser, ')'));
    return item;
  }
  MlirStringRef name = identifier(parser);
  if (!name.length)
    return literal(parser);
  return accept(parser, '(') ? call(parser, name) : named(parser, name);
}

static Item operators_above(Parser *parser, int precedence) {
  Item left = unary(parser);
  for (;;) {
    parser->at += strspn(parser->at, " ");
    const Operator *op = operator_at(parser->at);
    if (!op || op->precedence <= precedence)
      return left;
    parser->at += strlen(op->symbol);
    left = binary(parser, op, left, operators_above(parser, op->precedence));
  }
}

static Item expression(Parser *parser) {
  Item condition = operators_above(parser, 0), arms[2];
  if (!accept(parser, '?'))
    return condition;
  arms[0] = expression(parser);
  require(parser, accept(parser, ':'));
  arms[1] = expression(parser);
  NpuType type = unify(parser, arms, 2);
  return item_of(body_apply(parser->body, OP_SELECT, condition.term.node, arms[0].term.node,
                            arms[1].term.node),
                 type);
}

static void bind(Parser *parser, MlirStringRef name, Item value) {
  require(parser, parser->name_count < MAX_NAMES);
  parser->names[parser->name_count] = name;
  parser->values[parser->name_count++] = value;
}

Term formula_apply(Body *body, const char *formula, NpuType type, const Term *operands, int count) {
  Parser parser = {.body = body, .at = formula, .type = compute_type(type), .stored_type = type};
  for (int i = 0; i < count; i++)
    bind(&parser, mlirStringRefCreate(&"abcde"[i], 1), (Item){operands[i], 0});
  while (strchr(parser.at, ';')) {
    MlirStringRef name = identifier(&parser);
    require(&parser, accept(&parser, '='));
    bind(&parser, name, expression(&parser));
    require(&parser, accept(&parser, ';'));
  }
  Item item = expression(&parser);
  require(&parser, accept(&parser, '\0'));
  unify(&parser, &item, 1);
  return item.term;
}

int formula_on_nodes(Body *body, const char *formula, const int operands[3]) {
  Term terms[3] = {{NO_NODE, NPU_NO_TYPE}};
  int count = 0;
  for (; count < 3 && operands[count] != NO_NODE; count++)
    terms[count] = (Term){operands[count], node_type(body, operands[count])};
  return formula_apply(body, formula, terms[0].type, terms, count).node;
}
