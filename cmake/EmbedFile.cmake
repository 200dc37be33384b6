# Writes a text file into a C string. Run with -DINPUT=<file> -DNAME=<symbol> -DOUTPUT=<file>.
file(READ "${INPUT}" hex HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
file(WRITE "${OUTPUT}" "const char ${NAME}[] = \"${text}\";\n")
