# Writes the file INPUT to OUTPUT as a C string called NAME.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(WRITE ${OUTPUT} "const char ${NAME}[] = {${bytes}0};\n")
