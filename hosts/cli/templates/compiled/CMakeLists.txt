# cmake -B build && cmake --build build --config Release
# The plugin lands in this folder.
cmake_minimum_required(VERSION 3.15)
project(my_plugin C)

# A prefix keeps the target clear of CMake's own, such as "test" and "all".
add_library(kiln_my_plugin MODULE my_plugin.c)
target_include_directories(kiln_my_plugin PRIVATE include)
set_target_properties(kiln_my_plugin PROPERTIES
    OUTPUT_NAME my_plugin
    PREFIX ""
    C_STANDARD 11
    C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_SOURCE_DIR}>")
