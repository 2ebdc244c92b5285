cmake_minimum_required(VERSION 3.21)
project(maskwire LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT MSVC)
  add_compile_options(-Wall)
endif()
# Every include is written from the root.
include_directories(${PROJECT_SOURCE_DIR})
set(MASKWIRE_SANITIZE "" CACHE STRING "Sanitizers for -fsanitize, which also turn on the standard library's bounds checks")
if(MASKWIRE_SANITIZE)
  add_compile_options(-fsanitize=${MASKWIRE_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -Og -g1)
  add_link_options(-fsanitize=${MASKWIRE_SANITIZE})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

# A native module `name` of the Python package `package`, from the sources that follow.
function(maskwire_module package name)
  nanobind_add_module(${name} NOMINSIZE ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION ${package} COMPONENT ${name})
endfunction()

add_subdirectory(native)
add_subdirectory(mask_service/automata)
add_subdirectory(mask_service/engine)
add_subdirectory(gen_client/masking/native)
add_subdirectory(gen_client/remote/native)
