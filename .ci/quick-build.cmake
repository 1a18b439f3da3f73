# Compiles Horovod in less time, for the tests. Their gradients are too small to need an optimised build.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O0 -DNDEBUG" CACHE STRING "")

# Its files all include the same large headers, which are read only once if the files are compiled as one.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# These use names that the others use for something else.
if(PROJECT_NAME STREQUAL horovod)
    cmake_language(DEFER CALL set_source_files_properties
        horovod/tensorflow/mpi_ops.cc horovod/tensorflow/xla_mpi_ops.cc
        third_party/compatible17_gloo/gloo/allreduce_local.cc
        TARGET_DIRECTORY tensorflow compatible17_gloo
        PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
