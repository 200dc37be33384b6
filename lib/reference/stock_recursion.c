// A function that calls others first asks the runtime whether the stack has room, so that endless
// recursion is an error and not a crash.
#include "reference/stock.h"

#include <pthread.h>

// A launch may have to run LLVM, on this same stack.
enum { RESERVE_BYTES = 1 << 19 };

void add_stack_checks(Arena *arena, StockProgram *program, MlirOperation module) {
  Arena scratch = {0};
  Map checked = {0};
  Ops ops = host_ops(&scratch, module);
  FOR_EACH (op, ops) {
    MlirOperation function = enclosing(*op, "func.func");
    if (!(op_is(*op, "func.call") || op_is(*op, "func.call_indirect")) || !function.ptr ||
        map_get(&checked, function.ptr, 0))
      continue;
    map_put(&scratch, &checked, function.ptr, 0, function.ptr);
    Builder builder = builder_before(mlirBlockGetFirstOperation(first_block(function)));
    BUILD(
        &builder, "func.call", OPERANDS(build_index(&builder, program->sites.count)),
        .attributes = {{"callee", mlirFlatSymbolRefAttrGet(builder.context, ref(STACK_CALLBACK))}});
    PUSH(arena, program->sites,
         (Site){.where = location_text(arena, location_of(*op)),
                .message = "calls nest deeper than the stack allows; end the recursion sooner, or "
                           "write it as a loop"});
  }
  MlirContext context = mlirOperationGetContext(module);
  MlirType index = mlirIndexTypeGet(context);
  declare_function(module, STACK_CALLBACK, mlirFunctionTypeGet(context, 1, &index, 0, NULL));
  arena_free(&scratch);
}

bool stack_has_room(void) {
  static _Thread_local uintptr_t lowest, limit;
  pthread_attr_t thread;
  if (!limit && pthread_getattr_np(pthread_self(), &thread) == 0) {
    void *start;
    size_t bytes;
    pthread_attr_getstack(&thread, &start, &bytes);
    pthread_attr_destroy(&thread);
    // With no limit on the stack, it would take all memory first.
    size_t used = (size_t)min64((int64_t)bytes, 1 << 30);
    lowest = (uintptr_t)start;
    limit = lowest + bytes - used + (size_t)min64(RESERVE_BYTES, (int64_t)used / 2);
  }
  uintptr_t here = (uintptr_t)__builtin_frame_address(0);
  return here > limit || here < lowest; // The second is a coroutine's stack, of an unknown size.
}
