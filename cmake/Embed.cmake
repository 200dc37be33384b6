# Writes text files into builtin_targets.c and triton_prelude.c. Run with -DSOURCE=<the checkout>.
function(read_as_c_string path variable)
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  set(${variable} "\"${escaped}\"" PARENT_SCOPE)
endfunction()

file(GLOB profiles "${SOURCE}/targets/*.yaml")
set(rows "")
foreach(profile IN LISTS profiles)
  get_filename_component(name "${profile}" NAME_WE)
  read_as_c_string("${profile}" text)
  string(APPEND rows "    {\"${name}\", ${text}},\n")
endforeach()
file(WRITE builtin_targets.c
  "#include \"target/target.h\"\n\nconst BuiltinTarget BUILTIN_TARGETS[] = {\n${rows}    {NULL, NULL}};\n")

read_as_c_string("${SOURCE}/lib/backend/triton/prelude.py" text)
file(WRITE triton_prelude.c "const char TRITON_PRELUDE[] = ${text};\n")
