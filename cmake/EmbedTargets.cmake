# Writes targets/*.yaml into a C file. Run with -DTARGETS=<folder> -DOUTPUT=<file>.
file(GLOB profiles "${TARGETS}/*.yaml")
set(rows "")
foreach(profile IN LISTS profiles)
  get_filename_component(name "${profile}" NAME_WE)
  file(READ "${profile}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
  string(APPEND rows "    {\"${name}\", \"${text}\"},\n")
endforeach()
file(WRITE "${OUTPUT}"
  "#include \"target/target.h\"\n\nconst BuiltinTarget BUILTIN_TARGETS[] = {\n${rows}    {NULL, NULL}};\n")
