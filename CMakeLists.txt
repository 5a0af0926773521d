# Installs the same files as the wheel, into the prefix's directory of Python packages and its bin.
#
#   cmake -S . -B build [-DCMAKE_INSTALL_PREFIX=...]
#   ctest --test-dir build
#   cmake --install build
cmake_minimum_required(VERSION 3.20)

file(STRINGS python/triqs_mldmft/version.py version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" version "${version_line}")
project(triqs_mldmft VERSION ${version} LANGUAGES NONE)

option(Build_Tests "Register the tests with ctest" ON)
option(Build_Documentation "Build and install the manual" OFF)

# find_package(TRIQS) needs a compiler and Boost's headers, which pure Python does not need.
set(Python_FIND_STRATEGY LOCATION)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('triqs').origin)"
  OUTPUT_VARIABLE triqs_module OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

# Use the layout of TRIQS's own prefix, such as lib/python3/dist-packages on Debian.
set(site_packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
if(triqs_module MATCHES "^(.*)/(lib[^/]*/python[^/]*/(site|dist)-packages)/triqs/__init__.py$")
  set(site_packages ${CMAKE_MATCH_2})
  if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
    set(CMAKE_INSTALL_PREFIX "${CMAKE_MATCH_1}" CACHE PATH "The prefix; by default TRIQS's" FORCE)
  endif()
else()
  message(WARNING "${Python_EXECUTABLE} finds no installed triqs. Load TRIQS first, or set "
                  "-DPython_EXECUTABLE.")
endif()
message(STATUS
        "triqs_mldmft ${PROJECT_VERSION} installs into ${CMAKE_INSTALL_PREFIX}/${site_packages}")

install(DIRECTORY python/triqs_mldmft DESTINATION ${site_packages}
        FILES_MATCHING PATTERN "*.py" PATTERN "*.h5" PATTERN "py.typed"
        PATTERN "__pycache__" EXCLUDE)

file(CONFIGURE OUTPUT mldmft @ONLY CONTENT [[
#!/bin/sh
prefix=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH="$prefix/@site_packages@${PYTHONPATH:+:$PYTHONPATH}"
exec "@Python_EXECUTABLE@" -P -m triqs_mldmft.cli "$@"
]])
install(PROGRAMS ${PROJECT_BINARY_DIR}/mldmft DESTINATION bin)

set(with_sources PYTHONPATH=${PROJECT_SOURCE_DIR}/python:$ENV{PYTHONPATH})

if(Build_Tests)
  enable_testing()
  file(GLOB_RECURSE test_files RELATIVE ${PROJECT_SOURCE_DIR}/tests CONFIGURE_DEPENDS
       tests/test_*.py)
  foreach(test_file ${test_files})
    add_test(NAME ${test_file}
             COMMAND ${Python_EXECUTABLE} -m pytest -p no:cacheprovider tests/${test_file}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    # pytest exits with 5 if it skips the whole file because an optional package is missing.
    set_tests_properties(${test_file} PROPERTIES ENVIRONMENT "${with_sources}" SKIP_RETURN_CODE 5)
  endforeach()
endif()

if(Build_Documentation)
  add_custom_target(doc ALL ${CMAKE_COMMAND} -E env "${with_sources}"
                    ${Python_EXECUTABLE} -m sphinx -W -d ${PROJECT_BINARY_DIR}/doctrees
                    ${PROJECT_SOURCE_DIR}/doc ${PROJECT_BINARY_DIR}/html VERBATIM)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/html/ DESTINATION share/doc/triqs_mldmft)
endif()
