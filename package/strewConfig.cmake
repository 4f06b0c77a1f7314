# find_package(strew) gives:
#
#   strew::runtime   runtime/strew.h, which loads and runs compiled programs
#   strew::compiler  capi/strew_compiler.h, which compiles them
#   strew::mlir      the dialect, passes and back ends in C++, with COMPONENTS mlir. It needs the
#                    headers of MLIR 21.1, which it finds through MLIR's own CMake package
#   strew::opt, strew::compile, strew::run   the tools

get_filename_component(strew_ROOT_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET strew::runtime)
  foreach(_strew_name runtime compiler)
    add_library(strew::${_strew_name} SHARED IMPORTED)
    set_target_properties(strew::${_strew_name} PROPERTIES
      IMPORTED_LOCATION "${strew_ROOT_DIR}/lib/libstrew_${_strew_name}.so"
      INTERFACE_INCLUDE_DIRECTORIES "${strew_ROOT_DIR}/include")
  endforeach()
  foreach(_strew_name opt compile run)
    add_executable(strew::${_strew_name} IMPORTED)
    set_target_properties(strew::${_strew_name} PROPERTIES
      IMPORTED_LOCATION "${strew_ROOT_DIR}/bin/strew-${_strew_name}")
  endforeach()
endif()

if("mlir" IN_LIST strew_FIND_COMPONENTS AND NOT TARGET strew::mlir)
  include(CMakeFindDependencyMacro)
  find_dependency(MLIR 21.1 CONFIG)
  file(GLOB _strew_needs "${strew_ROOT_DIR}/lib/libMLIR*.so.*" "${strew_ROOT_DIR}/lib/libLLVM.so.*"
    "${strew_ROOT_DIR}/lib/libhighs.so.*")
  add_library(strew::mlir STATIC IMPORTED)
  set_target_properties(strew::mlir PROPERTIES
    IMPORTED_LOCATION "${strew_ROOT_DIR}/lib/libstrew_mlir.a"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${strew_ROOT_DIR}/include;${MLIR_INCLUDE_DIRS};${LLVM_INCLUDE_DIRS}"
    INTERFACE_LINK_LIBRARIES "${_strew_needs};${CMAKE_DL_LIBS}")
endif()
