cmake_minimum_required(VERSION 3.18)
project(lanewise_example CXX)

# Python is needed only here, to export. A project may just as well commit ops.h and ops.o.
find_program(PYTHON NAMES python3 python NAMES_PER_DIR REQUIRED)
add_custom_command(
  OUTPUT ops.h ops.o
  COMMAND ${PYTHON} ${PROJECT_SOURCE_DIR}/export.py ${PROJECT_BINARY_DIR}
  DEPENDS export.py)

find_package(Threads REQUIRED)
add_executable(example main.cpp ops.h ops.o)
target_compile_features(example PRIVATE cxx_std_17)
target_include_directories(example PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(example PRIVATE Threads::Threads)
