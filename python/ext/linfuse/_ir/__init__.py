"""Reading and building IR, for the compiler and the code generator alike."""
